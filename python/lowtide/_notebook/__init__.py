"""The `%%lowtide` cell magic. Nothing imports this package outside IPython.

magic     connects a cell's start and end to a stage and a timeline
timeline  each device's live memory over time, in a bounded number of points
chart     draws one device's timeline, as SVG or as a line of text
"""
