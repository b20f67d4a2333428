/** A sorted copy, by each item's first number, then its second, and so on. Equals keep their order. */
export function sortedBy<T>(items: readonly T[], keyOf: (item: T) => number[]): T[] {
  return items
    .map((item) => ({ item, key: keyOf(item) }))
    .sort((a, b) => a.key.map((part, at) => part - (b.key[at] ?? 0)).find(Boolean) ?? 0)
    .map(({ item }) => item);
}
