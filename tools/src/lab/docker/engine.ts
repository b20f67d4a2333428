import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Scope } from '@caulk/scope';
import type { ProgramName } from '../../programs/catalog.js';
import { program } from '../../programs/find.js';
import { requireSandbox } from '../containerd.js';
import { Daemon } from '../daemon.js';
import { runOk } from '../process.js';
import { tempDir } from '../temp-dir.js';

export const DOCKER_PROGRAMS: readonly ProgramName[] = [
  'dockerd',
  'docker',
  'docker-init',
  'docker-proxy',
  'docker-compose',
];

export interface LabDocker {
  readonly daemon: Daemon;
  /** Points a Docker or Compose client at this engine, and away from the user's own settings. */
  readonly env: NodeJS.ProcessEnv;
  /** Runs `docker`. Resolves to its output, and rejects if it fails. */
  docker: (...args: string[]) => Promise<string>;
}

/** A private engine with no bridge. As on a node, it shares containerd with the pods. */
export async function startDocker(
  scope: Scope,
  containerd: { socket: string },
): Promise<LabDocker> {
  requireSandbox('Docker');
  const directory = tempDir(scope, '/run');
  const host = `unix://${directory}/docker.sock`;
  const configFile = join(directory, 'daemon.json');
  const config = {
    hosts: [host],
    containerd: containerd.socket,
    'data-root': join(directory, 'data'),
    'exec-root': join(directory, 'exec'),
    pidfile: join(directory, 'pid'),
    // Docker 20 would write this to the machine's /etc.
    'deprecated-key-path': join(directory, 'key.json'),
    'exec-opts': ['native.cgroupdriver=cgroupfs'],
    'init-path': program('docker-init'),
    bridge: 'none',
    iptables: false,
    'shutdown-timeout': 2,
  };
  writeFileSync(configFile, JSON.stringify(config));
  const daemon = new Daemon(scope, {
    label: 'dockerd',
    command: program('dockerd'),
    args: ['--config-file', configFile],
    ready: (started) => started.waitForOutput('API listen on'),
  });
  await daemon.start();
  const env = {
    DOCKER_HOST: host,
    DOCKER_CONTEXT: '',
    DOCKER_TLS_VERIFY: '',
    DOCKER_CONFIG: join(directory, 'client'),
    // BuildKit needs a plugin that the lab does not have.
    DOCKER_BUILDKIT: '0',
  };
  const client = program('docker');
  return { daemon, env, docker: (...args) => runOk(scope, client, args, { env }) };
}
