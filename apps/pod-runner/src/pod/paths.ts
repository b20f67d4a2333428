import { join } from 'node:path';
import type { Config } from '@caulk/service';

/** Validation has refused such names already. This is the last check before a path is built. */
export function segment(name: string): string {
  if (name === '' || name === '.' || name === '..' || /[/\0]/.test(name)) {
    throw new Error(`${JSON.stringify(name)} cannot be the name of a file`);
  }
  return name;
}

/** A pod's directory. The layout is the kubelet's, since other tools rely on it. */
export class PodPaths {
  readonly directory: string;
  readonly hostsFile: string;
  readonly messages: string;
  readonly userNamespace: string;
  readonly volumes: string;
  readonly volumeDevices: string;
  readonly subPaths: string;
  readonly plugins: string;

  constructor({ rootDir }: Config, uid: string) {
    this.directory = join(rootDir, 'pods', segment(uid));
    this.hostsFile = join(this.directory, 'etc-hosts');
    this.messages = join(this.directory, 'containers');
    this.userNamespace = join(this.directory, 'userns');
    this.volumes = join(this.directory, 'volumes');
    this.volumeDevices = join(this.directory, 'volumeDevices');
    this.subPaths = join(this.directory, 'volume-subpaths');
    this.plugins = join(this.directory, 'plugins');
  }

  volume(plugin: string, name: string): string {
    return join(this.volumes, plugin, segment(name));
  }

  subPath(volume: string, container: string, mountIndex: number): string {
    return join(this.subPaths, segment(volume), segment(container), String(mountIndex));
  }

  messageFile(container: string, restartCount: number): string {
    return join(this.messages, segment(container), String(restartCount));
  }
}
