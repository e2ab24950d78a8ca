core_sources += files(
  'cm.c',
  'completion.c',
  'connect.c',
  'datagram.c',
  'link.c',
  'liveness.c',
  'pair.c',
  'port.c',
  'progress.c',
  'receive.c',
  'send.c',
  'state.c',
)
