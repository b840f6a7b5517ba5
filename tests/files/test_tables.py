import pytest

from spikewright import SpikewrightError
from spikewright.files.tables import read_table


@pytest.mark.parametrize(
    "text",
    [
        "0.5,1,2\n3,4,5e-1\n",
        "\ufeff0.5,1,2\r\n3,4,0.5",
        "0,5;1;2\n3;4;0,5\n",
        "0.5\t1\t2\n3\t4\t0.5\n",
        " 0.5  1 2\n3 4 0.5\n",
        '"0.5","1","2"\n"3","4","0.5"\n',
        '"0,5","1","2"\n"3","4","0,5"\n',
        "Export of 2 beats, 2024\n\nA,B,Label\n0.5,1,2\n,,\n\n3,4,0.5\n\n",
        "sep=;\n0.5;1;2;\n3;4;0.5;\n",
        ",0,1,label\n7,0.5,1,2\n7,3,4,0.5\n",
        ",Unnamed: 0,0,1,2\n0,0,0.5,1,2\n1,1,3,4,0.5\n",
        ",a,b,c\n,0.5,1,2\n,3,4,0.5\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    (tmp_path / "table").write_bytes(text.encode())
    assert read_table(tmp_path / "table")[0].tolist() == [[0.5, 1, 2], [3, 4, 0.5]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#DIV/0!,2,3\n4,5,6\n", "line 1: column 1 holds '#DIV/0!'"),
        ("", "no table of numbers"),
        ("1,2,3\n\n4,,6\n", "line 3: column 2 is empty"),
        ("1,x,3\n4,5,6\n", "line 1: column 2 holds 'x'"),
        ("1,2,3\n4,5\n", "line 2: column 3 is empty"),
        ("1,2,3\n4,5,6\n4,5,6\n7,8,9,1\n", "3 fields in line 4"),
        ("1,2,3\n,5,6\n", "line 2: column 1 is empty"),
    ],
)
def test_faults_are_named_by_line(tmp_path, text, message):
    (tmp_path / "table").write_text(text)
    with pytest.raises(SpikewrightError, match=message):
        read_table(tmp_path / "table")


def test_a_lone_quote_in_a_title_takes_no_rows(tmp_path):
    (path := tmp_path / "a.csv").write_text('Strip,"5 inches\n\na,b\n1,2\n3,4\n"5",6\n7,8\n')
    assert read_table(path)[0].tolist() == [[1, 2], [3, 4], [5, 6], [7, 8]]


def test_a_bad_first_cell_under_a_header_is_no_title(tmp_path):
    (path := tmp_path / "a.csv").write_text("a,b\n#DIV/0!,2\n3,4\n5,6\n7,8\n")
    with pytest.raises(SpikewrightError, match="line 2: column 1 holds '#DIV/0!'"):
        read_table(path)
