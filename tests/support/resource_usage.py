"""Resource use of a `serve` process together with its children. The memory functions need Linux."""

import re
import time
from pathlib import Path

import psutil


def list_process_tree(process):
    root = psutil.Process(process.pid)
    return [root, *root.children()]


def get_memory_mb(process):
    """Pages that the processes share are counted once."""
    root, *children = list_process_tree(process)
    return (root.memory_info().rss + sum(child.memory_full_info().uss for child in children)) / 1e6


def get_peak_memory_mb(process):
    """The sum of the processes' peaks, in which shared pages are counted repeatedly. Compare two such values."""
    statuses = [Path(f"/proc/{member.pid}/status").read_text() for member in list_process_tree(process)]
    return sum(int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) for status in statuses) / 1000


def get_cpu_seconds(process):
    """Includes the sandbox processes, also those that have exited."""
    root = psutil.Process(process.pid)
    return sum(sum(member.cpu_times()[:4]) for member in [root, *root.children(recursive=True)])


def measure_cpu_percent(process, *, seconds):
    initial_cpu_seconds = get_cpu_seconds(process)
    time.sleep(seconds)
    return 100 * (get_cpu_seconds(process) - initial_cpu_seconds) / seconds
