"""A job is what `lowtide run` starts: a main process or a command, and every process below it.

launch      starts the job, with lowtide/_bootstrap on its PYTHONPATH
supervise   waits for a command, which cannot print the summary itself
member      turns lowtide on in one Python process of the job
tracing     gives each process its trace file
observed    puts the figures of MPS on the job's board
summary     prints the figures that the processes have left on the job's board
"""
