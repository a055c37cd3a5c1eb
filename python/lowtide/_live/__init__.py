"""Presents running jobs, as seen from outside them.

figures  what a look found, as plain dictionaries
screen   the table of `lowtide top`
trends   the recent past of its rows
leaks    what a search for leaks found, as a dictionary and as text
"""
