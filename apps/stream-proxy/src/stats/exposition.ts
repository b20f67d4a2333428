/** Prometheus' text format, for pages that are written whole from one reading. */

export function labelsOf(labels: Record<string, string>): string {
  return `{${pairsOf(labels)}}`;
}

export function pairsOf(labels: Record<string, string>): string {
  const escaped = (value: string): string => value.replace(/["\\]/g, '\\$&').replace(/\n/g, '\\n');
  return Object.entries(labels)
    .map(([name, value]) => `${name}="${escaped(value)}"`)
    .join(',');
}

/** Each of `values` is what follows the name on a line. */
export function family(name: string, type: string, help: string, values: string[]): string[] {
  if (values.length === 0) return [];
  return [`# HELP ${name} ${help}`, `# TYPE ${name} ${type}`, ...values.map((each) => name + each)];
}

export function pageOf(lines: string[]): string {
  return lines.length > 0 ? `${lines.join('\n')}\n` : '';
}
