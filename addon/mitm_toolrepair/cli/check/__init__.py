"""`toolrepair check`: will an agent work with this server, and if not, what has to change?"""
