toolrepair_hosts: [llm.example.com]
toolrepair_cut_calls: pass
toolrepair_ask_again: -no-call
toolrepair_rewrites: -role-order
toolrepair_models:
  - ^mod
  - x{1,3}y
toolrepair_aliases:
  - Read=read_file
