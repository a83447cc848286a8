"""What the loop reports and nobody has handled."""

from structlog.testing import capture_logs

from eventd.daemon.process import _Daemon


def test_a_report_with_no_message_is_logged():
    with capture_logs() as lines:
        _Daemon._on_unhandled(None, None, {"exception": OSError("reset")})
    assert [(x["event"], x["error"]) for x in lines] == [("unhandled error", "OSError('reset')")]
