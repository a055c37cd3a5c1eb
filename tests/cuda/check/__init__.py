"""The parts of `make gpu-check`, which gpu_check.py starts.

cases.py      the list of cases: a new one is a function, and a line there
jobs.py       the cases that also run on PyTorch's allocators, to be compared
training.py   their models and their trainer
scenarios.py  the cases that check themselves, as ../features.py's do
main.cpp      plain checks of the pools, without PyTorch
driver.py     calls to the driver, and what they cost
runs.py       one case on one allocator, in a process of its own
judge.py      the verdict on a case
report.py     what is printed and saved
"""
