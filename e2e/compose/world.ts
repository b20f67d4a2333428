import { expect } from 'vitest';
import type { PluginContainer } from './plugins.js';
import type { Stack } from './stack.js';

/** What the suite's tests share. It is filled in before the first of them runs. */
export interface World {
  stack: Stack;
  /** Its plugins call Register on kubelet.sock. */
  registering: PluginContainer;
  /** Its plugins wait to be found in plugins_registry. */
  found: PluginContainer;
}

/** Nothing is leaked, and no service has been refused a subject that it needs. */
export async function expectClean({ caulk, compose }: Stack): Promise<void> {
  expect(await compose('logs', 'nats')).not.toContain('Violation');
  expect(await caulk('leaks')).toMatchObject({ code: 0, stdout: 'No leaks.\n' });
}
