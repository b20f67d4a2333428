import { askCgroupDriver, type Runtime } from '@caulk/cri';
import { LIST_TIMEOUT_MS } from './listing.js';

export interface RuntimeVersion {
  /** Such as `containerd`. */
  name: string;
  version: string;
  hasStrictGroups: boolean;
}

/** What every pod needs to know of the runtime. A failure is tried again by the next caller. */
export class RuntimeFacts {
  readonly #runtime: Runtime;
  #version: Promise<RuntimeVersion> | undefined;
  #imageDirectory: Promise<string | undefined> | undefined;
  #driver: ReturnType<typeof askCgroupDriver> | undefined;

  constructor(runtime: Runtime) {
    this.#runtime = runtime;
  }

  version(): Promise<RuntimeVersion> {
    return (this.#version ??= this.#forgetOnFailure(this.#askVersion()));
  }

  /** Undefined if the runtime does not say. */
  cgroupDriver(): ReturnType<typeof askCgroupDriver> {
    return (this.#driver ??= this.#forgetOnFailure(askCgroupDriver(this.#runtime)));
  }

  /** The node's path of the disk that has the images and the writable layers. */
  imageDirectory(): Promise<string | undefined> {
    return (this.#imageDirectory ??= this.#forgetOnFailure(
      this.#runtime
        .image('imageFsInfo', {}, { timeoutMs: LIST_TIMEOUT_MS })
        .then(({ imageFilesystems }) => imageFilesystems[0]?.fsId?.mountpoint),
    ));
  }

  /** The runtime may have been upgraded, or started with other settings. */
  forget(): void {
    this.#version = this.#driver = this.#imageDirectory = undefined;
  }

  async #askVersion(): Promise<RuntimeVersion> {
    const options = { timeoutMs: LIST_TIMEOUT_MS };
    const { runtimeName, runtimeVersion } = await this.#runtime.call(
      'version',
      { version: 'v1' },
      options,
    );
    const { features } = await this.#runtime.call('status', { verbose: false }, options);
    return {
      name: runtimeName,
      version: runtimeVersion,
      hasStrictGroups: features?.supplementalGroupsPolicy ?? false,
    };
  }

  #forgetOnFailure<T>(asked: Promise<T>): Promise<T> {
    asked.catch(() => this.forget());
    return asked;
  }
}
