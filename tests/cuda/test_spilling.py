import lowtide
from check import jobs
from features import MiB


def test_saved_tensors_go_to_pinned_memory_and_come_back_on_late_streams():
    lowtide.install(cuda=True, spill=True)
    lowtide.configure("cuda", limit=32 * MiB)
    jobs.spilled_tensors_come_back_as_they_were()
    assert lowtide.memory_stats("cuda")["spilled_bytes"] >= 64 * MiB
    assert lowtide.max_memory_reserved("cuda") <= 32 * MiB
