from verilane.verify.comparison import Loads, compare
from verilane.verify.reporters.report import Case, Report


def load(file, outcome="failed", runner="pytest"):
    return Case(str(file), runner, outcome, file, kind="load")


def passing(file, runner="pytest"):
    return Case(f"{file}::test", runner, "passed", file, "test", "test")


def report(cases):
    return Report({case.id: case for case in cases}, ("pytest",))


def test_a_load_covers_its_own_runners_tests_in_and_below_it():
    loads = Loads([load("a"), load("a/b/test_c.py"), load(None, runner="go")])
    assert loads.around(passing("a/b/test_c.py")) == load("a/b/test_c.py")
    assert loads.around(passing("a/b/test_d.py")) == load("a")
    assert loads.cover(passing("x/y_test.go", "go"))
    assert not loads.cover(passing("ab/test_c.py"))
    assert not loads.cover(passing("a/c.test.js", "jest"))


def test_files_that_did_not_load_are_not_each_held_against_each_test():
    class Counted(str):
        looks = 0

        def __eq__(self, other):
            Counted.looks += 1
            return str.__eq__(self, other)

        __hash__ = str.__hash__

    files = [f"tests/test_{number}.py" for number in range(500)]
    base = report(load(file, runner=Counted("pytest")) for file in files)
    found = compare(base, report(passing(file, Counted("pytest")) for file in files))
    assert (len(found.fixed), found.new, found.lost) == (500, [], [])
    assert Counted.looks < 10 * len(files)
