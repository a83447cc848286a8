from eventd.api.aws.memory import MAX_ENTRIES, Memory
from tests.aws.support import plain, refused, schedule_request
from tests.support.moto_server import unique_name


def test_a_repeated_call_gets_its_first_answer_and_changes_nothing(aws):
    scheduler, request = aws.scheduler, schedule_request(State="DISABLED")
    name = request["Name"]
    first = plain(scheduler.create_schedule(**request, ClientToken="create"))
    for token in ("one", "two", "one"):
        scheduler.update_schedule(**request, Description=token, ClientToken=token)
    assert plain(scheduler.create_schedule(**request, ClientToken="create")) == first
    assert scheduler.get_schedule(Name=name)["Description"] == "two"
    for changed in ({"ClientToken": "other"}, {"ClientToken": "create", "Description": "new"}):
        with refused("ConflictException"):
            scheduler.create_schedule(**request, **changed)

    for _ in range(2):
        scheduler.delete_schedule(Name=name, ClientToken="delete")
    scheduler.create_schedule(**request)
    scheduler.delete_schedule(Name=name, ClientToken="delete")
    assert scheduler.get_schedule(Name=name)["Name"] == name


def test_a_failure_is_not_remembered(aws):
    group = {"Name": unique_name(), "ClientToken": "same"}
    with refused("ResourceNotFoundException"):
        aws.scheduler.delete_schedule_group(**group)
    for call in (aws.scheduler.create_schedule_group, aws.scheduler.delete_schedule_group):
        assert plain(call(**group)) == plain(call(**group))
    assert aws.scheduler.list_schedule_groups(NamePrefix=group["Name"])["ScheduleGroups"] == []


def test_a_retried_create_fires_once_even_if_the_schedule_has_gone(start_aws):
    aws = start_aws()
    request = schedule_request("at(2020-01-01T00:00:00)", ActionAfterCompletion="DELETE")
    for _ in range(2):
        aws.scheduler.create_schedule(**request, ClientToken="t")
        assert len(aws.received()) == 1


def test_a_create_can_be_retried_after_a_crash(start_aws):
    aws, request = start_aws(), schedule_request(GroupName="jobs", ClientToken="t")

    def create():
        group = aws.scheduler.create_schedule_group(Name="jobs", ClientToken="t")
        return plain(group), plain(aws.scheduler.create_schedule(**request))

    first = create()
    aws.crash_and_restart()
    assert create() == first


def test_answers_are_forgotten_by_number_and_by_age():
    answers = Memory()
    for number in range(MAX_ENTRIES + 1):
        answers.keep(str(number), {"n": number}, 0, kept_ms=1000)
    assert [answers.recall(key, 999) for key in "01"] == [None, {"n": 1}]
    assert answers.recall("1", 1000) is None
