import { once } from 'node:events';
import { request } from 'node:http';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import type { Scope } from '@caulk/scope';
import { REPOSITORY, runOk, tempDir } from '@caulk/tools/lab';
import { vi } from 'vitest';
import type { Commands } from './plugin/src/main.js';
import { ROOT_DIR, type Stack } from './stack.js';

const FOLDER = join(import.meta.dirname, 'plugin');

export type PluginContainer = <Name extends keyof Commands>(
  name: Name,
  ...argument: Parameters<Commands[Name]>
) => ReturnType<Commands[Name]>;

export async function bundlePlugin(scope: Scope): Promise<void> {
  const args = ['--import=tsx', 'tools/src/build/app.ts', FOLDER];
  await runOk(scope, process.execPath, args, { cwd: REPOSITORY, timeoutMs: 300_000 });
}

/** A container that sees one directory of the node's, as a plugin's pod does. */
export async function startPluginContainer(
  scope: Scope,
  stack: Stack,
  directory: 'device-plugins' | 'plugins_registry',
): Promise<PluginContainer> {
  const control = tempDir(scope);
  const shared = join(ROOT_DIR, directory);
  const mounts = [`${shared}:${shared}`, `${control}:/control`, `${FOLDER}/dist:/app:ro`];
  await stack.docker(
    ...['run', '--detach', '--name', directory, '--network=none', '--read-only', '--cap-drop=ALL'],
    ...mounts.flatMap((mount) => ['--volume', mount]),
    ...[stack.images.NODE_IMAGE, 'node', '/app/main.js'],
  );
  const send = async (...command: unknown[]) => {
    const sent = request({ socketPath: join(control, 'socket'), method: 'POST', agent: false });
    const [response] = await once(sent.end(JSON.stringify(command)), 'response');
    const { result, error } = (await json(response)) as { result?: unknown; error?: string };
    if (error) throw new Error(error);
    return result;
  };
  await vi.waitFor(() => send('counts'), 60_000);
  return send as PluginContainer;
}
