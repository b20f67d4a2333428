import { join } from 'node:path';
import type { Config } from '@caulk/service';
import type { ContainerInstance } from '../host/pod-host.js';

const MAX_LINK_STEM_BYTES = 251;

export interface PodIdentity {
  uid: string;
  name: string;
  namespace: string;
}

/** Validation has refused such names already. This is the last check before a path is built. */
export function segment(name: string): string {
  if (name === '' || name === '.' || name === '..' || /[/\0]/.test(name)) {
    throw new Error(`${JSON.stringify(name)} cannot be the name of a file`);
  }
  return name;
}

/** Where one pod's files are. The layout is the kubelet's, since other tools rely on it. */
export class PodPaths {
  readonly directory: string;
  readonly logs: string;
  readonly links: string;
  /** How the name of each of the pod's log links begins. */
  readonly linkPrefix: string;

  constructor(config: Config, { uid, name, namespace }: PodIdentity) {
    this.directory = join(config.rootDir, 'pods', segment(uid));
    this.logs = join(config.podLogsDir, segment(`${namespace}_${name}_${uid}`));
    this.links = config.containerLogsDir;
    this.linkPrefix = `${name}_${namespace}_`.slice(0, MAX_LINK_STEM_BYTES);
  }

  get hostsFile(): string {
    return join(this.directory, 'etc-hosts');
  }

  get volumes(): string {
    return join(this.directory, 'volumes');
  }

  get subPaths(): string {
    return join(this.directory, 'volume-subpaths');
  }

  get plugins(): string {
    return join(this.directory, 'plugins');
  }

  volume(plugin: string, name: string): string {
    return join(this.volumes, `kubernetes.io~${plugin}`, segment(name));
  }

  subPath(volume: string, container: string, mountIndex: number): string {
    return join(this.subPaths, segment(volume), segment(container), String(mountIndex));
  }

  messageFile(container: string, restartCount: number): string {
    return join(this.directory, 'containers', segment(container), String(restartCount));
  }

  containerLogs(container: string): string {
    return join(this.logs, segment(container));
  }

  logFile(container: string, restartCount: number): string {
    return join(this.containerLogs(container), `${restartCount}.log`);
  }

  logLink({ name, id }: ContainerInstance): string {
    const stem = `${this.linkPrefix}${name}-${id}`.slice(0, MAX_LINK_STEM_BYTES);
    return join(this.links, segment(`${stem}.log`));
  }
}
