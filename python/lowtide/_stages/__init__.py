"""A stage measures the memory of a named part of a program. A run is one opening of a stage.

stage      `Stage`, and the tree that totals the finished runs
decorator  measures each call of a function as a run
watching   measures the accelerators during one run
sampler    polls the devices that have no peak counter
figures    the results of one run, or the totals of many
tree       the tree as a table or as JSON

The host is measured in bindings/stages.cpp. All modules but `stage` are imported on first use.
"""
