import { existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Scope } from '@caulk/scope';
import { program } from '../programs/find.js';
import { requireSandbox } from './containerd.js';
import { runOk, spawnOwned } from './process.js';
import { tempDir } from './temp-dir.js';

const START_TIMEOUT_MS = 30_000;

export interface SystemdOptions {
  /** The text of each, by its name. It has no others. */
  units?: Record<string, string>;
  /** The address of a bus that it joins once its dbus.service runs. */
  bus?: string;
}

/** The real manager, in charge of the sandbox's cgroups. Resolves to its `systemctl`. */
export async function startSystemd(
  scope: Scope,
  { units: given = {}, bus }: SystemdOptions = {},
): Promise<(...args: string[]) => Promise<string>> {
  requireSandbox('systemd');
  const units = tempDir(scope);
  writeFileSync(join(units, 'default.target'), '[Unit]\nDefaultDependencies=no\n');
  for (const [name, text] of Object.entries(given)) writeFileSync(join(units, name), text);
  mkdirSync('/run/systemd/system', { recursive: true });
  const env = {
    XDG_RUNTIME_DIR: '/run',
    HOME: units,
    ...(bus && { DBUS_SESSION_BUS_ADDRESS: bus }),
    SYSTEMD_UNIT_PATH: `${units}:/run/systemd/transient:/run/systemd/user.control`,
    SYSTEMD_GENERATOR_PATH: units,
    SYSTEMD_ENVIRONMENT_GENERATOR_PATH: units,
  };
  const manager = spawnOwned(scope, program('systemd'), ['--user'], { env, label: 'systemd' });
  scope.defer(() => manager.kill());
  for (const deadline = Date.now() + START_TIMEOUT_MS; !existsSync('/run/systemd/private');) {
    if (Date.now() > deadline) throw new Error('systemd did not start');
    await scope.sleep(20);
  }
  return (...args) => runOk(scope, program('systemctl'), ['--user', ...args], { env });
}
