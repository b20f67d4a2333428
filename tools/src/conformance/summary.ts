export interface Result {
  name: string;
  outcome: 'passed' | 'failed' | 'skipped';
  /** Why it did not pass. */
  detail: string;
}

/** Each test that did not pass, and then each agent's counts. */
export function summarize(results: ReadonlyMap<string, readonly Result[]>): string[] {
  const troubles = [...results].flatMap(([agent, own]) =>
    own
      .filter(({ outcome }) => outcome !== 'passed')
      .flatMap(({ name, outcome, detail }) => [`${agent} ${outcome}: ${name}`, `    ${detail}`]),
  );
  const counts = [...results].map(([agent, own]) => {
    const count = (outcome: Result['outcome']): string =>
      `${own.filter((each) => each.outcome === outcome).length} ${outcome}`;
    return `${agent}: ${count('passed')}, ${count('failed')}, ${count('skipped')}`;
  });
  return [...troubles, ...counts];
}
