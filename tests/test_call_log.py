from contextlib import closing

from spur.host.hook_calls import CallRecord, Ending, HookCall, HookResult
from spur.host.shell import call_log
from spur.host.shell.call_log import CallLog


def record(job_id, uid=0, size=1):
    call = HookCall("p", "h", bytes(size), job_id=job_id, uid=uid)
    return CallRecord(call, HookResult(Ending.SUCCEEDED))


def test_records_are_found_by_job_and_owner_after_a_crash(tmp_path):
    with closing(CallLog(tmp_path)) as log:
        log.append([record(1, 5), record(2, 6), record(1, 5), record(3)])
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:-3])
    with closing(CallLog(tmp_path)) as log:
        log.append([record(4, 6, size=1 << 20)])
        assert [each.call.job_id for each in log.recall(None, None, 3)] == [2, 1, 4]
        assert log.recall(1, 6, 9) == []
        assert log.recall(None, 6, 9) == [record(2, 6), record(4, 6, size=0)]


def test_the_oldest_records_make_room(tmp_path, monkeypatch):
    monkeypatch.setattr(call_log, "MAX_BYTES", 50_000)
    monkeypatch.setattr(call_log, "_FILE_BYTES", 10_000)
    with closing(CallLog(tmp_path)) as log:
        for job_id in range(200):
            log.append([record(job_id, size=1000)])
        kept = [each.call.job_id for each in log.recall(None, None, 1000)]
    assert 25 < len(kept) < 50
    assert kept == list(range(200 - len(kept), 200))


def test_a_log_that_cannot_be_written_is_only_complained_of(tmp_path, caplog):
    log = CallLog(tmp_path / "no" / "folder")
    log.append([record(1)])
    log.append([record(2)])
    assert (len(caplog.messages), log.recall(None, None, 9)) == (1, [])
