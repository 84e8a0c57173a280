"""From what a script did to a program.

The null runtime logs launches, copies, events and allocations. The journal adds what only Python knows, and the
profiler each launch's operator; both refer to places in that log. When the last step ends, program.py joins the three.
"""
