"""Get each alert to the right people, or keep it.

`routes` says which addresses and rules apply to a job. The `outbox` keeps an alert for each address, groups what comes
together, and tries again until it is taken. `channels` has the kinds of address, and `chats` those of DingTalk, Feishu
and WeCom.
"""
