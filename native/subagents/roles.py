"""The roles that every run has."""

from functools import cache

from verilane.contracts.roles import Role


@cache
def built_in() -> dict[str, Role]:
    return {
        "explorer": Role.model_construct(
            description="finds where and how something is done",
            instructions="Find the code that the task asks about. Report paths, lines and how the parts fit.",
        ),
        "planner": Role.model_construct(
            description="works out a change",
            instructions="Work out the smallest change that does the task, and which tests would show it.",
        ),
        "reviewer": Role.model_construct(
            description="looks for faults in the changes so far",
            instructions="Start from `git_diff`. Report faults that you can point to, the worst first.",
        ),
    }
