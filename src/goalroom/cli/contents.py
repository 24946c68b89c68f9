"""The commands as `goalroom --help` lists them. Written out, so that listing them imports none."""

import click

SECTIONS = {
    "Get started": {
        "demo": "Watch scripted agents finish a goal.",
        "init": "Set up this repository for your agents.",
        "doctor": "Find wiring that is missing or untrusted.",
        "run": "Run a team of agents until a goal is done.",
        "uninstall": "Take the wiring out again.",
    },
    "See where it stands": {
        "status": "The goal, its checks and its review.",
        "tree": "The TODO tree.",
        "why": "What needs you, and who waits on whom.",
        "watch": "Everything, live in this terminal.",
        "dashboard": "Everything, live in a browser.",
        "log": "Who did what.",
        "list": "All goals.",
        "stats": "Counts of goals, TODOs, seats and events.",
    },
    "Steer the work": {
        "goal": "Start, pause, resume or finish a goal.",
        "todo": "Add, edit or settle TODOs.",
        "review": "Review a claim or the goal yourself.",
        "check": "Approve commands as checks, and run them.",
        "waive": "Waive a check.",
        "config": "Show or change the settings.",
    },
    "Several agents": {
        "team": "Start, attach to or end a launched team.",
        "seat": "Add seats and arrange them into a team.",
        "pool": "Who owns which paths, and the merge queue.",
        "board": "Who is working where in this checkout.",
        "appoint": "Appoint the Coordinator.",
        "send": "Send a live message to a seat.",
        "listen": "Print the messages that are sent to you.",
    },
    "Proof and upkeep": {
        "certificate": "Print what was verified when the goal completed.",
        "verify": "Check a certificate against the files here.",
        "readiness": "Probe the store and the guards.",
        "fsck": "Check or repair the store.",
        "export": "Write the log as JSONL.",
        "import": "Read an export, or another tool's plan.",
        "compact": "Archive old events.",
    },
    "For programs": {
        "mcp": "Serve the tools over stdio.",
        "call": "Run any operation, with JSON in and out.",
        "hook": "Answer a host's hook.",
        "completion": "Print a shell's completion script.",
    },
}


def write(formatter: click.HelpFormatter) -> None:
    width = max(len(name) for commands in SECTIONS.values() for name in commands)
    for title, commands in SECTIONS.items():
        with formatter.section(title):
            formatter.write_dl([(name.ljust(width), summary) for name, summary in commands.items()])
