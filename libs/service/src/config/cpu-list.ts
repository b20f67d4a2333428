/** More than Linux allows, and a bound on what a slip such as `0-99999999999` costs. */
const MAX_CPUS = 65_536;

/** The kernel's notation for CPUs and NUMA nodes, such as `0-3,8`. Undefined for bad text. */
export function parseCpuList(text: string): number[] | undefined {
  const ids = new Set<number>();
  for (const part of text.trim() === '' ? [] : text.split(',')) {
    const [, first, last = first] = /^\s*(\d+)(?:-(\d+))?\s*$/.exec(part) ?? [];
    if (!first || Number(last) < Number(first) || Number(last) >= MAX_CPUS) return undefined;
    for (let id = Number(first); id <= Number(last); id++) ids.add(id);
  }
  return [...ids].sort((a, b) => a - b);
}

export function formatCpuList(ids: Iterable<number>): string {
  const ranges: [number, number][] = [];
  for (const id of [...new Set(ids)].sort((a, b) => a - b)) {
    const open = ranges.at(-1);
    if (open?.[1] === id - 1) open[1] = id;
    else ranges.push([id, id]);
  }
  return ranges.map(([first, last]) => (first === last ? `${first}` : `${first}-${last}`)).join();
}
