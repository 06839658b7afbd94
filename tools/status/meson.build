status_tool_sources = files(
  'command.c',
  'events.c',
  'metrics.c',
  'print.c',
  'print_work.c',
  'private.c',
  'query.c',
  'screen.c',
  'terminal.c',
  'top.c',
  'view.c',
  'words.c',
)
