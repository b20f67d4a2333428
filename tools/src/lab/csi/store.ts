import {
  existsSync,
  mkdirSync,
  readdirSync,
  rmdirSync,
  statSync,
  unlinkSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { GrpcError, status } from '@caulk/grpc';
import type {
  NodePublishVolumeRequest,
  NodeStageVolumeRequest,
  NodeUnpublishVolumeRequest,
  NodeUnstageVolumeRequest,
} from '@caulk/proto/csi';
import type { Scope } from '@caulk/scope';
import { loopDevicesUnder } from '../loop-devices.js';
import { runOk } from '../process.js';
import { mountsUnder } from '../temp-dir.js';
import { attachFile, diskDir } from './disks.js';

const DISK_BYTES = 16 << 20;

const isMounted = (path: string): boolean => mountsUnder(path).includes(path);

/** The driver's volumes: a directory for each file system, and a loop device for each disk. */
export class Store {
  readonly directory: string;
  readonly #scope: Scope;
  readonly #onViolation: (text: string) => void;
  /** Each target that has been published, with its volume. The mount table says if it still is. */
  readonly #targets = new Map<string, string>();

  constructor(scope: Scope, onViolation: (text: string) => void) {
    this.directory = diskDir(scope);
    this.#scope = scope;
    this.#onViolation = onViolation;
  }

  dataOf(handle: string): string {
    const path = join(this.directory, `files-${encodeURIComponent(handle)}`);
    mkdirSync(path, { recursive: true });
    return path;
  }

  diskOf(handle: string): string {
    return join(this.directory, `disk-${encodeURIComponent(handle)}`);
  }

  async stage(request: NodeStageVolumeRequest): Promise<void> {
    const { volumeId, stagingTargetPath, volumeCapability } = request;
    if (!existsSync(stagingTargetPath)) this.#refuse(`${volumeId} has no staging directory`);
    if (volumeCapability?.block) await this.#attach(volumeId);
    else await this.#bind(this.dataOf(volumeId), stagingTargetPath);
  }

  async unstage({ volumeId, stagingTargetPath }: NodeUnstageVolumeRequest): Promise<void> {
    const [target] = this.#targetsOf(volumeId);
    if (target) this.#refuse(`${volumeId} is unstaged while it is published at ${target}`);
    await this.#unbind(stagingTargetPath);
    await this.#detach(volumeId);
  }

  async publish(request: NodePublishVolumeRequest, staged: boolean): Promise<void> {
    const { volumeId, stagingTargetPath, targetPath, volumeCapability, readonly } = request;
    if (!existsSync(join(targetPath, '..'))) this.#refuse(`${targetPath} has no parent`);
    const block = volumeCapability?.block !== undefined;
    if (staged && !(block ? this.#deviceOf(volumeId) : isMounted(stagingTargetPath))) {
      this.#refuse(`${volumeId} is published before it is staged`);
    }
    this.#targets.set(targetPath, volumeId);
    if (block) {
      if (!existsSync(targetPath)) writeFileSync(targetPath, '');
      return this.#bind(await this.#attach(volumeId), targetPath);
    }
    mkdirSync(targetPath, { recursive: true });
    await this.#bind(staged ? stagingTargetPath : this.dataOf(volumeId), targetPath, readonly);
  }

  async unpublish(request: NodeUnpublishVolumeRequest, staged: boolean): Promise<void> {
    const { volumeId, targetPath } = request;
    await this.#unbind(targetPath);
    this.#targets.delete(targetPath);
    const found = statSync(targetPath, { throwIfNoEntry: false });
    if (found?.isFile()) unlinkSync(targetPath);
    if (found?.isDirectory() && readdirSync(targetPath).length === 0) rmdirSync(targetPath);
    if (!staged && this.#targetsOf(volumeId).length === 0) await this.#detach(volumeId);
  }

  #refuse(text: string): never {
    this.#onViolation(text);
    throw new GrpcError(status.FAILED_PRECONDITION, text);
  }

  #targetsOf(handle: string): string[] {
    return [...this.#targets].flatMap(([path, of]) =>
      of === handle && isMounted(path) ? [path] : [],
    );
  }

  async #bind(source: string, target: string, readOnly = false): Promise<void> {
    if (isMounted(target)) return;
    await runOk(this.#scope, 'mount', ['-n', '-o', readOnly ? 'bind,ro' : 'bind', source, target]);
  }

  async #unbind(target: string): Promise<void> {
    if (isMounted(target)) await runOk(this.#scope, 'umount', ['-n', target]);
  }

  #deviceOf(handle: string): string | undefined {
    return loopDevicesUnder(this.directory).find(({ file }) => file === this.diskOf(handle))
      ?.device;
  }

  async #attach(handle: string): Promise<string> {
    return this.#deviceOf(handle) ?? attachFile(this.#scope, this.diskOf(handle), DISK_BYTES);
  }

  async #detach(handle: string): Promise<void> {
    const device = this.#deviceOf(handle);
    if (device) await runOk(this.#scope, 'losetup', ['--detach', device]);
  }
}
