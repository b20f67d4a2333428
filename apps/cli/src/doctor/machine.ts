import { accessSync, constants, existsSync, statSync } from 'node:fs';
import { delimiter, dirname, join } from 'node:path';
import type { Env } from '@caulk/env';
import { MAX_SOCKET_PATH_BYTES } from '@caulk/grpc';
import { readCgroupLayout, readMaxInotifyWatches } from '@caulk/node';
import { thresholdValue } from '@caulk/pod-spec';
import type { Config } from '@caulk/service';
import { fail, ok, type Verdict, warn } from './finding.js';

const LOW_DISK_BYTES = 256 * 1024 * 1024;
const LOW_INOTIFY_WATCHES = 8_192;

function may(path: string, mode: number): boolean {
  try {
    accessSync(path, mode);
    return true;
  } catch {
    return false;
  }
}

export function checkSystem(): Verdict {
  if (process.platform !== 'linux') return fail('pods need Linux: here only plugins can be tried');
  if (process.getuid?.() !== 0) return fail('pods need root: run Caulk with sudo or as a service');
  return ok(`Linux, root, Node.js ${process.versions.node}`);
}

export function checkProgram(name: string, mend: string): Verdict {
  const directories = (process.env.PATH ?? '').split(delimiter);
  const places = name.includes('/') ? [name] : directories.map((each) => join(each, name));
  const found = places.find((place) => may(place, constants.X_OK) && statSync(place).isFile());
  return found === undefined ? fail(`${name} is missing: ${mend}`) : ok(found);
}

export function checkRootDir({ disk }: Env, { rootDir, evictionHard }: Config): Verdict {
  const socket = join(rootDir, 'device-plugins/kubelet.sock');
  if (Buffer.byteLength(socket) > MAX_SOCKET_PATH_BYTES) {
    return fail(`${rootDir} is too long to hold sockets: give a shorter --root-dir`);
  }
  let existing = rootDir;
  while (!existsSync(existing)) existing = dirname(existing);
  if (!statSync(existing).isDirectory() || !may(existing, constants.W_OK)) {
    return fail(`cannot write to ${existing}: run as root, or give another --root-dir`);
  }
  const { availableBytes, capacityBytes } = disk.now.space(existing);
  const free = `${Math.floor(availableBytes / 2 ** 20)} MiB free`;
  const threshold = evictionHard['nodefs.available'];
  if (availableBytes < thresholdValue(threshold, BigInt(capacityBytes))) {
    return warn(
      `${rootDir} has only ${free}, below the eviction threshold of ${threshold ?? ''}: make room, or pods are evicted`,
    );
  }
  return availableBytes < LOW_DISK_BYTES
    ? warn(`${rootDir} has only ${free}: make room, as no pod starts on a full disk`)
    : ok(`${rootDir}, ${free}`);
}

export function checkManifests({ staticPodPath, kubeconfig }: Config): Verdict {
  if (staticPodPath === undefined) {
    return kubeconfig === undefined
      ? warn('there is no source of pods: set --pod-manifest-path, or --kubeconfig')
      : ok('pods come from the cluster');
  }
  if (!existsSync(staticPodPath)) return warn(`${staticPodPath} does not exist yet: make it`);
  return may(staticPodPath, constants.R_OK)
    ? ok(staticPodPath)
    : fail(`cannot read ${staticPodPath}: run as root, or correct its permissions`);
}

export function checkKubeconfig(kubeconfig: string, bootstrap: string | undefined): Verdict {
  if (may(kubeconfig, constants.R_OK)) return ok(kubeconfig);
  return bootstrap !== undefined && may(bootstrap, constants.R_OK)
    ? ok(`it will be made with the credentials in ${bootstrap}`)
    : fail(`cannot read ${kubeconfig}: correct --kubeconfig, or give a --bootstrap-kubeconfig`);
}

export function checkCgroups(env: Env, { hostRoot }: Config): Verdict {
  const { version, controllers } = readCgroupLayout(env, hostRoot);
  const missing = ['cpu', 'memory', 'pids'].filter((name) => !controllers.has(name));
  return missing.length === 0
    ? ok(`v${version}`)
    : fail(
        `no ${missing.join(', ')} controller: add cgroup_enable=${missing.join(',')} to the kernel's command line`,
      );
}

export function checkInotify(env: Env): Verdict {
  const watches = readMaxInotifyWatches(env);
  return watches >= LOW_INOTIFY_WATCHES
    ? ok(`${watches} watches`)
    : warn(`only ${watches} watches: raise the sysctl fs.inotify.max_user_watches`);
}
