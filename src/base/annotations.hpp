// Says which lock guards what. Clang's thread-safety analysis checks these in `make lint`.
#pragma once

#ifdef __clang__
#define LOWTIDE_ANNOTATE(attribute) __attribute__((attribute))
#else
#define LOWTIDE_ANNOTATE(attribute)
#endif

// On a field: it, or what it points to, is touched only with the lock held.
#define GUARDED_BY(lock) LOWTIDE_ANNOTATE(guarded_by(lock))
#define PT_GUARDED_BY(lock) LOWTIDE_ANNOTATE(pt_guarded_by(lock))

// On a function: its caller holds the lock, or must not hold it.
#define REQUIRES(...) LOWTIDE_ANNOTATE(requires_capability(__VA_ARGS__))
#define EXCLUDES(...) LOWTIDE_ANNOTATE(locks_excluded(__VA_ARGS__))

// For locks and their guards.
#define ACQUIRES(...) LOWTIDE_ANNOTATE(acquire_capability(__VA_ARGS__))
#define RELEASES(...) LOWTIDE_ANNOTATE(release_capability(__VA_ARGS__))

/// For code that the analysis cannot follow, such as a fork, which locks in one function and
/// unlocks in another.
#define NO_LOCK_ANALYSIS LOWTIDE_ANNOTATE(no_thread_safety_analysis)
