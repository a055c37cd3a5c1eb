"""The container's promises, on a real kernel. Each test runs under both versions of cgroups."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from guest import HERE, Group

HUGE_PAGES = ("always", "madvise")
SWAPPING = Group(limit=128, swap=64)
# Page tables, and the kernel's other records, are part of what `short` counts as unused.
EARLIEST_MIB, EARLIEST_SHARE = 32, 0.02
SLOW = pytest.mark.long


def on_each(guests, work):
    with ThreadPoolExecutor() as threads:
        return list(threads.map(work, guests))


def earliest(group):
    return max(EARLIEST_MIB, EARLIEST_SHARE * group.limit)


def assert_ended(outcome, ending, group):
    assert outcome.ending == ending, (group, outcome)
    assert outcome.figures.get("short", 0) <= earliest(group), (group, outcome)


def case(name, scenario, ending, stock, group=Group(), marks=(), **arguments):  # noqa: B008
    return pytest.param(scenario, arguments, group, ending, stock, id=name, marks=marks)


def refusal(name, scenario, group=Group(), **arguments):  # noqa: B008
    """Stock is killed, and lowtide raises an error."""
    return case(name, scenario, "error", "killed", group, **arguments)


def success(name, scenario, group=Group(), **arguments):  # noqa: B008
    """Both finish."""
    return case(name, scenario, "finished", "finished", group, **arguments)


CASES = [
    refusal("arrays of 256 KiB", "pile_up", size=0.25),
    refusal("arrays of 1 KiB", "pile_up", Group(limit=128), size=1 / 1024),
    refusal("zeroed arrays, filled", "pile_up", size=24, zeroed=True),
    refusal("growth over page cache", "pile_up", Group(page_cache=300), size=7),
    refusal("growth into swap", "pile_up", SWAPPING, size=3),
    refusal(
        "growth into a share of swap", "pile_up", Group(128, 512, swap_limit=64), marks=SLOW, size=3
    ),
    refusal("two of 896", "allocate_then_write", Group(limit=1790), sizes=[896, 896]),
    refusal("two granted, then written", "allocate_then_write", sizes=[150, 150]),
    refusal("two read, then written", "allocate_then_write", sizes=[150, 150], read_first=True),
    refusal("freed sparse tables reused", "reuse_sparse_tables"),
    refusal("taken cache reused", "reuse_cache_that_was_taken", read_first=False),
    refusal("taken cache read", "reuse_cache_that_was_taken", read_first=True),
    refusal("a block taken unwritten", "lose_a_block_before_writing_it"),
    refusal("growth over reused cache", "grow_over_reused_cache"),
    refusal("memory that a child keeps", "reuse_memory_that_a_child_keeps"),
    refusal("no descriptors left", "grow_with_no_descriptors"),
    refusal("no descriptors at first", "grow_once_descriptors_return"),
    case("never written", "allocate_and_never_write", "error", "finished", sizes=[150, 150]),
    success(
        "never written, with high_watermark=off",
        "allocate_and_never_write",
        sizes=[150, 150, 500],
        settings={"high_watermark": "off"},
    ),
    success("sparse tables", "sparse_tables", sizes=[200, 200, 200, 1024] + [3] * 30),
    success("growth over file names", "grow_over_kernel_caches", Group(limit=128), names=60_000),
    success("growth over dirty cache", "grow_over_dirty_cache"),
    success("free, then malloc", "free_then_malloc", size=180),
    success("free small ones, then malloc", "free_then_malloc", size=180, pieces=600),
    success(
        "free, then malloc, with room", "free_then_malloc", Group(limit=2048), marks=SLOW, size=1200
    ),
    success("free, then workers", "free_then_start_workers", size=180),
    success(
        "free, then a worker's array", "free_then_start_a_worker_with_arrays", size=180, pieces=1
    ),
    success(
        "free, then a worker's arrays", "free_then_start_a_worker_with_arrays", size=180, pieces=90
    ),
    success("fork, write, then the child grows", "fork_then_write_then_grow_in_the_child"),
    success("a sibling's cache", "take_a_siblings_cache", size=180),
    success("free, then a neighbour", "free_then_start_a_neighbour", size=180),
    success("fork, free, then malloc", "fork_then_free_then_malloc", size=180),
    success("idle, free, then malloc", "idle_then_free_then_malloc", Group(limit=1280)),
    success("free, then a lower limit", "free_then_lower_the_limit"),
    success("direct reads into cache", "read_directly_into_reused_cache"),
    success("late ulimit -v", "cap_mappings_late", Group(1024), name_of_limit="AS", first=0.01),
    success(
        "late ulimit -v, after a large array",
        "cap_mappings_late",
        Group(1024),
        name_of_limit="AS",
        first=8,
    ),
    success("late ulimit -d", "cap_mappings_late", Group(1024), name_of_limit="DATA", first=0.01),
    success("a free past the commit limit", "free_past_the_commit_limit"),
    success("strict overcommit", "free_then_malloc_under_strict_overcommit", Group(limit=2048)),
]


@pytest.mark.parametrize(("scenario", "arguments", "group", "ending", "stock"), CASES)
def test_a_job(guests, long, record, request, scenario, arguments, group, ending, stock):
    name = request.node.callspec.id

    def run(guest):
        # The short form gives each guest one mode, which alternates from case to case.
        one_mode = HUGE_PAGES[(len(name) + guests.index(guest)) % 2]
        for mode in HUGE_PAGES if long else [one_mode]:
            here = replace(group, huge_pages=mode)
            outcome = guest.run(scenario, here, **arguments)
            record(name, "lowtide", outcome.ending)
            assert_ended(outcome, ending, here)
            if long:
                outcome = guest.run(scenario, here, "stock", **arguments)
                record(name, "stock", outcome.ending)
                assert outcome.ending == stock, outcome

    on_each(guests, run)


def random_group(dice, largest):
    limit = int(128 * (largest / 128) ** dice.random())
    swap = dice.choice([0, 0, dice.randint(16, 128)])
    shared_swap = swap > 0 and dice.random() < 0.5
    return Group(
        limit=dice.choice([limit] * 8 + [128, largest]),
        swap=512 if shared_swap else swap,
        swap_limit=swap if shared_swap else None,
        huge_pages=dice.choice(HUGE_PAGES),
        page_cache=dice.choice([0, dice.randint(16, 300)]),
    )


def test_seeded_growth_ends_in_an_error_that_is_not_early(guests, long, record, note):
    def run(guest):
        runs = []
        for seed in range(guests.index(guest), 500 if long else 12, 2):
            group = random_group(random.Random(seed), largest=2048 if long else 512)
            runs.append((seed, group, guest.run("grow_at_random", group, seed=seed)))
            record("seeded growth", "lowtide", runs[-1][2].ending)
            print(*runs[-1])
        return runs

    runs = [each for of_guest in on_each(guests, run) for each in of_guest]
    assert [each for each in runs if each[2].ending != "error"] == []
    # The pool counts unwritten gaps between blocks as use, and the kernel does not.
    shorts = [outcome.figures["short_with_gaps"] for _, _, outcome in runs]
    over = [short - earliest(group) for short, (_, group, _) in zip(shorts, runs, strict=True)]
    early = [by for by in over if by > 0]
    note(f"Each run's earliest error came {min(shorts):.1f} to {max(shorts):.1f} MiB short")
    note(f"Unwritten gaps made {len(early)} early, by up to {max(early, default=0):.1f} MiB")
    for _, group, outcome in runs:
        assert_ended(outcome, "error", group)


@pytest.mark.parametrize(("mode", "ending"), [("pile", "error"), ("churn", "finished")])
def test_threads(guests, long, record, threads_program, mode, ending):
    def run(guest):
        for seed in range(10 if long else 1):
            group = Group(huge_pages=HUGE_PAGES[(seed + guests.index(guest)) % 2])
            outcome = guest.run("program", group, command=[threads_program, mode, str(seed)])
            record(f"threads {mode}", "lowtide", outcome.ending)
            assert_ended(outcome, ending, group)

    on_each(guests, run)


def test_processes_that_grow_at_once_are_never_killed(guests, long, record, note):
    def run(guest):
        runs = []
        for seed in range(guests.index(guest), 200 if long else 6, 2):
            dice = random.Random(seed)
            group = Group(
                limit=dice.randint(192, 512),
                huge_pages=dice.choice(HUGE_PAGES),
                page_cache=dice.choice([0, dice.randint(16, 200)]),
            )
            runs.append((seed, group, guest.run("grow_together", group, seed=seed)))
            record("2 to 8 processes grow until refused", "lowtide", runs[-1][2].ending)
        return runs

    runs = [each for of_guest in on_each(guests, run) for each in of_guest]
    assert [each for each in runs if each[2].ending != "finished"] == []
    left = [outcome.figures["left"] for _, _, outcome in runs]
    note(f"Processes that grew at once left {min(left):.1f} to {max(left):.1f} MiB unused")


def test_requests_that_reserve_take_turns_in_a_container(guests):
    for outcome in on_each(
        guests, lambda one: one.run("serve_with_reservations", Group(), size=150)
    ):
        assert outcome.ending == "finished", outcome


def test_pid_namespaces_share_a_container_and_a_budget(guests):
    def run(guest):
        if guest is guests[0]:
            return guest.run("grow_together_in_pid_namespaces", Group())
        return guest.run("grow_together_in_pid_namespaces", Group(limit=1024), budget=300)

    in_container, under_budget = on_each(guests, run)
    assert in_container.ending == under_budget.ending == "finished", (in_container, under_budget)
    assert 300 * 0.9 <= under_budget.figures["known"] <= 300 * 1.01


@pytest.mark.parametrize(("fault", "cause"), [("read-only", "Read-only"), ("full", "No space")])
def test_without_shared_memory_a_process_works_alone_and_says_so_once(guests, fault, cause):
    # 1% of the budget covers two huge pages, which Python's heap may take at any moment.
    outcome = guests[0].run("work_alone", Group(limit=1024), fault=fault, budget=500)
    assert outcome.ending == "finished", outcome
    assert 500 * 0.95 <= outcome.figures["used"] <= 500 * 1.01
    assert outcome.figures["boards"] == 0
    (warning,) = outcome.output.splitlines()
    assert "works alone" in warning
    assert cause in warning


def test_no_thread_of_lowtide_has_a_huge_page_for_a_stack(guests):
    for outcome in on_each(guests, lambda one: one.run("weigh_stacks_after_an_error", Group())):
        assert outcome.ending == "finished", outcome
        assert len(outcome.figures["stacks"]) >= 3, outcome
        assert max(outcome.figures["stacks"]) < 1024, outcome


def test_another_user_can_neither_read_nor_replace_the_board(guests):
    outcome = guests[1].run("share_with_another_user", Group())
    assert outcome.ending == "finished", outcome
    assert outcome.figures["written_to_theirs"] == 0
    assert "works alone" in outcome.output


def test_cache_goes_back_over_memory_high(guests):
    outcome = guests[1].run(
        "hold_cache_over_memory_high", Group(limit=1024), settings={"idle_release": "off"}
    )
    assert outcome.ending == "finished", outcome
    assert outcome.figures["reserved"] <= 100


@pytest.mark.long
@pytest.mark.parametrize("group", [Group(128, cold=True), replace(SWAPPING, cold=True)])
def test_a_new_python_gets_its_error_before_its_code_is_evicted(guests, record, group):
    def run(guest):
        for allocator, ending in (("lowtide", "error"), ("stock", "killed")):
            command = [str(HERE / "pile.py"), str(256 * 1024)]
            outcome = guest.run("program", replace(group, timeout=300), allocator, command=command)
            record("a new Python piles up arrays", allocator, outcome.ending)
            assert outcome.ending == ending or (allocator, outcome.ending) == ("stock", "stalled")

    on_each(guests, run)


@pytest.mark.parametrize("size", [256 * 1024, 20 << 20])
def test_mallocs_that_pile_up_in_a_container_get_an_error(guests, size):
    command = [str(HERE / "pile.py"), str(size)]
    group = Group(timeout=300)
    for outcome in on_each(
        guests, lambda one: one.run("program", group, command=command, flag="--malloc")
    ):
        assert outcome.ending == "error", outcome


TORCH_GROUP = Group(limit=700, cold=True, timeout=3600)


@pytest.mark.long
def test_batches_larger_than_dev_shm_load_and_one_too_large_is_an_error(guests):
    def run(guest):
        allocator = "lowtide" if guest is guests[0] else "stock"
        options = {"command": [str(HERE / "loader.py")], "flag": "--shared-batches"}
        return guest.run("program", Group(limit=1024, timeout=3600), allocator, **options)

    ours, stock = on_each(guests, run)
    assert (ours.ending, ours.figures["printed"]) == ("error", "loaded\n"), ours
    assert (stock.ending, stock.figures["printed"]) == ("crashed", ""), stock


@pytest.mark.long
def test_pytorch_jobs(guests, record):
    def run(guest):
        group = replace(TORCH_GROUP, huge_pages=HUGE_PAGES[guests.index(guest)])
        for allocator in ("lowtide", "stock"):
            whole = guest.run("program", group, allocator, command=[str(HERE / "torch_jobs.py")])
            assert whole.figures.get("printed"), whole
            for name, outcome in json.loads(whole.figures["printed"]):
                record(f"PyTorch: {name}", allocator, outcome["ending"])
                failure = ["error"] if allocator == "lowtide" else ["killed", "stalled"]
                expected = ["finished"] if name.startswith("free_then") else failure
                assert outcome["ending"] in expected, (name, outcome)
                assert outcome.get("figures", {}).get("short", 0) <= EARLIEST_MIB

    on_each(guests, run)


@pytest.mark.long
def test_a_script_that_halves_its_batch_finishes_where_stock_is_killed(guests, record):
    def run(guest):
        for allocator, endings in (("lowtide", ["finished"]), ("stock", ["killed", "stalled"])):
            group = replace(TORCH_GROUP, timeout=900)
            outcome = guest.run("program", group, allocator, command=[str(HERE / "train.py")])
            record("PyTorch: a script that halves its batch", allocator, outcome.ending)
            assert outcome.ending in endings, outcome

    on_each(guests, run)


@pytest.mark.long
def test_a_script_that_does_not_fit_spills_and_finishes_where_stock_is_killed(guests, record):
    def run(guest):
        for allocator, endings in (("lowtide", ["finished"]), ("stock", ["killed", "stalled"])):
            group = replace(TORCH_GROUP, timeout=900)
            options = {"command": [str(HERE / "deep.py")], "flag": "--spill"}
            outcome = guest.run("program", group, allocator, **options)
            record("PyTorch: a step that does not fit, with --spill", allocator, outcome.ending)
            assert outcome.ending in endings, outcome

    on_each(guests, run)
