"""SQS's operations."""

from eventd.api.aws.call import Operation
from eventd.api.aws.sqs import messages, move_tasks, permissions, queues, receiving

CATALOG_OPERATIONS: dict[str, Operation] = {
    "CreateQueue": queues.create_queue,
    "DeleteQueue": queues.delete_queue,
    "SetQueueAttributes": queues.set_queue_attributes,
    "TagQueue": queues.tag_queue,
    "UntagQueue": queues.untag_queue,
    "AddPermission": permissions.add_permission,
    "RemovePermission": permissions.remove_permission,
}
OPERATIONS: dict[str, Operation] = CATALOG_OPERATIONS | {
    "GetQueueUrl": queues.get_queue_url,
    "GetQueueAttributes": queues.get_queue_attributes,
    "ListQueues": queues.list_queues,
    "ListQueueTags": queues.list_queue_tags,
    "ListDeadLetterSourceQueues": queues.list_dead_letter_source_queues,
    "PurgeQueue": queues.purge_queue,
    "SendMessage": messages.send_message,
    "SendMessageBatch": messages.send_message_batch,
    "ReceiveMessage": receiving.receive_message,
    "DeleteMessage": messages.delete_message,
    "DeleteMessageBatch": messages.delete_message_batch,
    "ChangeMessageVisibility": messages.change_message_visibility,
    "ChangeMessageVisibilityBatch": messages.change_message_visibility_batch,
    "StartMessageMoveTask": move_tasks.start_message_move_task,
    "CancelMessageMoveTask": move_tasks.cancel_message_move_task,
    "ListMessageMoveTasks": move_tasks.list_message_move_tasks,
}
