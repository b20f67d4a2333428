/** The names that a comma-separated flag chooses, or all of them if it is absent. */
export function chosen<Name extends string>(
  flag: string,
  given: string | undefined,
  known: readonly Name[],
): Name[] {
  const names = given?.split(',') ?? known;
  const unknown = names.find((name) => !known.includes(name as Name));
  if (unknown !== undefined) {
    throw new Error(`--${flag} does not know "${unknown}": choose from ${known.join(', ')}`);
  }
  return known.filter((name) => names.includes(name));
}
