"""GetCallerIdentity, which Terraform and the CDK call to learn the account."""

from eventd.api.aws.call import Call, Members, Operation


async def get_caller_identity(call: Call, _: Members) -> Members:
    account = call.settings.account
    who = f"user/{call.key_id}" if call.key_id else "root"
    return {
        "Arn": f"arn:aws:iam::{account}:{who}",
        "UserId": call.key_id or account,
        "Account": account,
    }


OPERATIONS: dict[str, Operation] = {"GetCallerIdentity": get_caller_identity}
