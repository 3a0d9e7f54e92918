"""`recurra bench FILE.csv` reads a table as spreadsheets save it."""

import re
from dataclasses import replace
from importlib import resources

import pytest

from recurra._terminal import CommandError
from recurra.bench._spreadsheet import read
from recurra.bench._suite import parse_shape, suite

HEADER = "name,cell,hidden,packed,steps,batch"
PLAIN = f"{HEADER}\ntagger,lstm,256,1,80,64\nlong,gru,1024,0,2000,8\n"
EXPECTED = [
    replace(parse_shape("hidden=256,packed=1,steps=80,batch=64"), name="tagger", after=""),
    replace(parse_shape("cell=gru,hidden=1024,steps=2000,batch=8"), name="long", after=""),
]
SAVED = {
    "plain": PLAIN.encode(),
    "Excel's UTF-8": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Excel's Unicode text": PLAIN.replace(",", "\t").encode("utf-16"),
    "Windows-1252 with semicolons": f"sep=;\nGrößen\n\n{PLAIN.replace(',', ';')}".encode("cp1252"),
    "an old Mac's": PLAIN.replace("\n", "\r").encode(),
    "a margin and gaps": "".join(f",{line},,\n,,,\n" for line in PLAIN.splitlines()).encode(),
    "typed": b'Name, Cell, Hidden size, Packed, Seq_Len, Batch_size\n"tagger", , 256, TRUE, 80, 64\n'
    b"long, GRU, 1024, , 2000, 8",
    "formatted": PLAIN.replace("256", "256.00").replace("1024", '"1,024"').replace("2000", '"2,000"').encode(),
    "formatted in Europe": f"{HEADER.replace(',', ';')}\ntagger;;256,0;1;80;64\nlong;gru;1.024;0;2\xa0000;8".encode(),
    "two pages and a sum": PLAIN.replace("long", f"{HEADER}\nlong").encode() + b"Total,,1280,1,2080,72\nby me",
}


@pytest.fixture
def rows_of(tmp_path):
    def rows(content, name="shapes.csv"):
        (tmp_path / name).write_bytes(content)
        return read(tmp_path / name)[0]

    return rows


@pytest.mark.parametrize("way", SAVED)
def test_the_way_of_saving_changes_no_row(rows_of, way):
    assert [replace(row, after="") for row in rows_of(SAVED[way])] == EXPECTED


def test_the_suite_s_own_file_is_such_a_table(rows_of):
    rows = rows_of(resources.files("recurra.bench").joinpath("suite.csv").read_bytes())
    assert rows == [row for row in suite() if row.keyword is None]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no header that names the columns hidden, steps, batch"),
        ("hidden,steps,batch\n", "no shapes"),
        ("hidden,hidden_size,steps,batch\n1,1,1,1", "two columns for hidden"),
        ("hidden,steps,batch\n\n8,4.5,2", "line 3 of FILE has steps=4.5; it must be a whole number"),
        ("hidden,steps,batch\n8,,2", "line 2 of FILE lacks steps"),
        ("hidden,steps,batch\n1,024,4,2", "more cells than the header"),
        ("hidden;steps;batch\n8;2.000;2", "steps=2.000, which may or may not be thousands"),
        ("hidden,steps,batch\n1.02E+03,4,2", "hidden=1.02e+03"),
        ("hidden,steps,batch,device\n8,4,2,tpu", "device=tpu"),
        ("hidden,steps,batch,passes\n8,4,2,both", "passes=both"),
    ],
)
def test_what_cannot_be_read_is_named(rows_of, tmp_path, content, cause):
    with pytest.raises(CommandError, match=re.escape(cause.replace("FILE", str(tmp_path / "shapes.csv")))):
        rows_of(content.encode())


def test_a_workbook_gets_the_cure(rows_of):
    with pytest.raises(CommandError, match="save the workbook as CSV"):
        rows_of(b"PK\x03\x04\x00\xff", "shapes.xlsx")
