"""Reports this process's memory: counters, summaries, all ranks' figures and recordings."""
