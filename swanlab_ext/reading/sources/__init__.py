"""From paths to lines: which files make a job, and the text that each of its logs holds.

`walk` goes through the user's paths, and has `archives` unpacked in `scratch`. `jobs` sorts the files into jobs and
sources. All of that goes by names alone: `layouts` is the table of what the names mean, `source` applies it to one log,
and `related` and `folder_names` compare the names of several. `flat_folders` cuts a large job into pieces that can be
read in parallel.

`text` turns bytes into lines, and `source_text` keeps the place in a log that grows or rotates.
`attachments` reads the files beside the logs.
"""
