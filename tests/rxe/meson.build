# It calls libibverbs only through dlsym, but must pass on the functions that it leaves alone.
if verbs.found()
  shared_library(
    'quirks',
    'quirks.c',
    dependencies: verbs,
    gnu_symbol_visibility: 'hidden',
    link_args: ['-Wl,--no-as-needed', '-libverbs'],
  )
endif
