"""Spare each bench the compiling of what is not the project's own code.

No base is trusted to fill a cache, since it may be a contributor's commit or an agent's work. Caches are
filled in a clean room, where none of the project's code is present, and are filed under all that went in.
Nothing comes back from a bench.
"""
