import { readFileSync } from 'node:fs';
import { join } from 'node:path';

/** What the real kubelet did in each case. `kubelet.full.lab.test.ts` holds it to that. */
export const RECORDING = join(import.meta.dirname, 'kubelet.txt');

export function formatRecording(cases: Record<string, string[]>): string {
  return Object.entries(cases)
    .map(([id, lines]) => `# ${id}\n${lines.join('\n')}\n`)
    .join('\n');
}

export function recordedFor(id: string): string[] {
  const sections = readFileSync(RECORDING, 'utf8').trimEnd().split('\n\n');
  return sections
    .map((section) => section.split('\n'))
    .find(([title]) => title === `# ${id}`)
    .slice(1);
}
