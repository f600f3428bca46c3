"""What holds for Delta and Iceberg without their libraries."""

import sys

import pytest

import scalable_hc as shc
from tests.tables.alike import rows_read


@pytest.mark.parametrize(
    ("library", "extra"), [("deltalake", "delta"), ("pyroaring", "delta"), ("pyiceberg", "iceberg")]
)
def test_a_missing_library_is_named_with_its_extra(work, monkeypatch, library, extra):
    monkeypatch.delitem(sys.modules, f"scalable_hc.tables.{extra}", raising=False)
    for name in [library, *(name for name in sys.modules if name.startswith(f"{library}."))]:
        monkeypatch.setitem(sys.modules, name, None)
    (work.table / "_delta_log").mkdir(parents=True)
    with pytest.raises(shc.ConfigError, match=rf"{library}.*pip install .*\[{extra}\]"):
        rows_read(work.table if extra == "delta" else "iceberg://lake/shop.customers")
