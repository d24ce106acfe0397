import random

import pytest

from verilane.verify.planting import plant
from verilane.verify.reporters.report import Case

TABLES = {
    "pytest": ("test_a.py", "def test_a(n):\n    assert f(n) == 1\n", "test_a[{}]", "test_a"),
    "jest": ("a.test.js", "test.each(rows)('t %i', (n) => { expect(f(n)).toBe(1); });\n", "t {}", "t {}"),
    "go": ("a_test.go", 'package a\nfunc TestA(t *testing.T) { t.Fatal("no") }\n', "TestA/{}", "TestA"),
}


@pytest.mark.parametrize("runner", TABLES)
def test_a_function_is_planted_in_once_however_many_cases_it_has(runner):
    path, text, title, name = TABLES[runner]

    def planted(count):
        titles = [(title.format(number), name.format(number)) for number in range(count)]
        cases = [Case(f"{path}::{each[0]}", runner, "passed", path, *each, line=1) for each in titles]
        rng = random.Random(1)
        result = plant(cases, {path: text.encode()}.get, rng)
        assert len(result.victims) == (1 if runner == "go" else count)
        return result.files, rng.getstate()

    assert planted(50) == planted(1)
