import { expect, test, vi } from 'vitest';
import { ContainerExecs, Exec } from '../src/execs/container-execs.js';
import { isAlive } from '../src/execs/processes.js';

vi.mock('../src/execs/processes.js', () => ({ isAlive: vi.fn(() => true) }));

test('finding a new exec does not look up the processes of those that are open', () => {
  const siblings = new ContainerExecs();
  const streams = { stdin: true, tty: false };
  for (let pid = 1; pid <= 100; pid++) {
    vi.mocked(isAlive).mockClear();
    const exec = new Exec({ command: ['cat'], ...streams, actions: [] });
    exec.startedAt = performance.now();
    siblings.enter(exec);
    const sighting = { commandLine: ['cat'], ...streams };
    siblings.add({ process: { pid }, sighting, seenAt: exec.startedAt });
    expect(exec.leader.process.pid).toBe(pid);
  }
  expect(vi.mocked(isAlive).mock.calls).toEqual([[{ pid: 100 }]]);
});
