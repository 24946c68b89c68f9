import gc

from goalroom.workspace.writes.shell import read_command
from goalroom.workspace.writes.syntax import Script


def test_reading_a_command_keeps_nothing_of_it(scratch):
    assert read_command("sh -c 'echo $(date) > out.txt'", str(scratch)).writes
    gc.collect()
    assert [kept for kept in gc.get_objects() if type(kept) is Script] == []
