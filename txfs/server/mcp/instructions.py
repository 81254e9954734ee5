"""Model-facing text: the server instructions (some clients truncate them at 2 KB) and prompt steps."""

INSTRUCTIONS = """\
txfs reads and writes files. Every write is atomic, recorded and undoable, and other agents and people \
may be working on the same files.

- Paths are absolute, or relative to the first root. `status` shows the roots.
- Change files with edit_file: it applies to the file as it is now. write_file replaces a whole file, \
so read it first. For several files use apply_changes: atomic, one undo.
- Give each write a short `reason`; `history` keeps it. `dry_run` shows the diff and changes nothing.
- A write returns `change N`. `undo` reverts your latest change and preserves others' edits; `redo` \
reverses that. Never undo by rewriting from memory.
- [stale] means someone changed the file since you read it. The error shows their change: read those \
lines, then write again. [conflict] and [locked] name the other session; force only if the user says so.
- Subagents that share this connection should each pass their own `session` name.
- A `request_id` makes a call safe to retry. Tools that read take response_format "json".
- An error ends in its [code] and says what to do. After any but [incomplete], nothing was changed.
"""

REVIEW_STEPS = """\
1. List the session's changes with `history` (`of_session`), and read their combined diff with \
`diff` (`of_session`).
2. Check each change against its reason. Look for wrong results, edits that nobody asked for, deleted \
content that is still needed, leftover debugging, secrets, and missing tests or docs.
3. Read the code around anything doubtful. `blame` shows whether a line is this session's.
4. Report the findings, most severe first, each with its file, line and change id. Say so if there are none.
5. Change nothing yet. For a change to revert, show what `undo` with its `change` and `dry_run` would \
do, and ask."""

RESUME_STEPS = """\
1. Read the last entry of `CLOUD.md`, if there is one: the summary, the decisions and the next steps.
2. Read `history` for what has happened since, and `status` for other sessions, reservations and open \
transactions. A change marked undone was rejected: do not make it again without asking.
3. Read the files that the next step concerns. People may have edited them since.
4. Tell the user in a few lines what is done, what was under way and what you will do next. Then go on.
5. Before you stop, record the summary, decisions and next steps with `generate_cloud_log`, or add them to \
`CLOUD.md` with `append_file`."""

FIX_BUG_STEPS = """\
1. Call `checkpoint` with a name such as `before-login-fix`. `restore` to it reverts every attempt, \
whichever tool made it.
2. Reproduce the symptom, then reduce the steps to a minimal case. Change no product code before \
you have seen it fail.
3. Find the cause. `history` (`path`, `text`) and `blame` show which change last touched the lines, and why.
4. Write a regression test, and see it fail for that cause.
5. Make the smallest change that removes the cause, with a `reason`. Look for the same mistake elsewhere. \
`undo` an attempt that did not help before you try another.
6. Run the regression test and the tests around it.

Report:

- **Minimal reproduction**: the command or code, with the actual and the expected result.
- **Root cause**: the file and line, and why it gives this symptom.
- **Diff**: `diff` with the checkpoint as `start`.
- **Passing run**: the command and its real output. If you could not run it, say so.
- **Regression test**: its file and name.

If you cannot reproduce the bug, or two attempts have failed, stop. Say what you have ruled out, and ask for \
what is missing: the exact command and input, the whole log with its traceback, the versions and the \
operating system, the settings (without secrets), and when it last worked."""
