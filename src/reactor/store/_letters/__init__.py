"""Letters: durable tells and reminders.

A letter is a row that its sender's commit writes and its handler's commit deletes. Start with
`retries`, which has a letter's states. A letter passes through the modules in this order:

1. `letter_rows` encodes the call as a row.
2. `scheduler` hears of the commit, or `sweeps` finds the row in the database.
3. `queue` decides which entity is next, and `dispatch` asks that entity to handle its letters.
4. `delivery` and `delivery_run` run in the entity: they read the rows and call their handlers.
5. After a failure, `retries` postpones the letter or sets it aside. If no single letter can be
   blamed, as when the process dies, `suspects` and `trials` find the one at fault.
6. `failed` sends a letter that was set aside again.

`schedules` and `reminders` have the times of reminders, and `migration` reads older letters.
"""
