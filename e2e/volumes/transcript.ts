import { lstatSync, readFileSync, readlinkSync } from 'node:fs';
import { join } from 'node:path';
import { loopDevicesUnder, pathsUnder } from '@caulk/tools/csi';
import { isMounted, sha256 } from './scene.js';

const TOKENS = 'csi.storage.k8s.io/serviceAccount.tokens';

/** One line for a value, with keys in order, and without the fields that proto3 leaves out. */
function show(value) {
  return JSON.stringify(value, (_key, each) => {
    if (typeof each === 'bigint') return Number(each);
    if (typeof each !== 'object' || each === null || Array.isArray(each)) return each;
    const entries = Object.entries(each).filter(([, field]) => field !== '' && field !== false);
    return Object.fromEntries(entries.sort(([a], [b]) => (a < b ? -1 : 1)));
  });
}

/** What each token says, in place of its text. */
function readTokens(text) {
  return Object.entries(JSON.parse(text)).map(
    ([audience, { token, expirationTimestamp, ...more }]) => {
      const { aud, sub, exp, iat, ...claims } = JSON.parse(
        Buffer.from(token.split('.')[1], 'base64url'),
      );
      const expiryIsTold =
        expirationTimestamp === new Date(exp * 1000).toISOString().replace('.000', '');
      return {
        audience,
        aud,
        sub,
        seconds: exp - iat,
        pod: claims['kubernetes.io'].pod,
        expiryIsTold,
        ...more,
      };
    },
  );
}

/** What an agent asks of a driver and the runtime, and what it writes, as lines that can be compared. */
export class Transcript {
  readonly #lines: string[] = [];
  #heard = 0;

  constructor(readonly scene) {}

  note(what, value) {
    this.#lines.push(
      `${what} ${typeof value === 'string' ? value.replaceAll('\n', '; ') : show(value)}`,
    );
  }

  /** The calls since the last time. Figures are asked for at times of the agent's choice. */
  calls({ figures = false, repeats = true } = {}) {
    const calls = this.scene.driver?.calls ?? [];
    const lines = calls
      .slice(figures ? 0 : this.#heard)
      .filter(({ handle, method }) => handle && figures === (method === 'nodeGetVolumeStats'))
      .map(({ method, request }) => {
        const tokens = request.volumeContext?.[TOKENS];
        const volumeContext = tokens
          ? { ...request.volumeContext, [TOKENS]: readTokens(tokens) }
          : request.volumeContext;
        return `call ${method} ${show({ ...request, volumeContext })}`;
      });
    if (!figures) this.#heard = calls.length;
    this.#lines.push(...(repeats && !figures ? lines : new Set(lines)));
  }

  files() {
    const { lab, pods, owns } = this.scene;
    const ofPods = [...pods.values()].flatMap(({ metadata }) =>
      ['volumes', 'volumeDevices', 'volume-subpaths'].map((name) => `pods/${metadata.uid}/${name}`),
    );
    const paths = [...ofPods, 'plugins/kubernetes.io', 'plugins/kubernetes.io~local-volume']
      .flatMap((path) => pathsUnder(lab.rootDir, path))
      .filter(owns);
    const loops = loopDevicesUnder(lab.rootDir).map(({ file }) => file);
    const lines = paths.map((relative) => {
      const path = join(lab.rootDir, relative);
      const found = lstatSync(path);
      const mode = (found.mode & 0o7777).toString(8);
      if (isMounted(path))
        return `file ${relative} mounted${loops.includes(path) ? ', with a loop device' : ''}`;
      if (found.isSymbolicLink()) return `file ${relative} -> ${readlinkSync(path)}`;
      if (found.isDirectory()) return `file ${relative}/ ${mode}`;
      return `file ${relative} ${mode} ${show(JSON.parse(readFileSync(path, 'utf8') || '""'))}`;
    });
    this.#lines.push(...lines.map((line) => this.#general(line)).sort());
  }

  /** What the runtime was told, and what the container sees. */
  async container(pod) {
    const { lab } = this.scene;
    const { mounts, devices = [], linux } = await lab.criConfigOf(pod);
    this.note('runtime', {
      mounts: mounts.filter(({ container_path: path }) => path === '/data'),
      devices,
      groups: linux.security_context.supplemental_groups,
    });
    const look = `stat -c '%n %F %a %g' /data /data/kept /dev/data; grep ' /data ' /proc/mounts | grep -o ' r[ow],'`;
    this.note('container', await lab.sh(pod, `(${look}) 2>/dev/null`));
  }

  get lines() {
    return this.#lines.map((line) => this.#general(line));
  }

  /** Takes out what differs from one run to the next. */
  #general(line) {
    const { lab, pods, driver, id } = this.scene;
    let text = line
      .replaceAll(lab.rootDir, 'ROOT')
      .replace(/\/tmp\/caulk-\w+\/t\w{6}/g, 'TMP')
      .replace(/\/dev\/loop\d+/g, 'DISK');
    text = text.replaceAll(sha256(`h-${id}`), 'SHA(handle)');
    for (const [name, { metadata }] of pods) {
      const inline = `csi-${sha256(`${metadata.uid}data`)}`;
      text = text
        .replaceAll(sha256(`${inline}${driver?.name}node`), 'SHA(handle+driver+node)')
        .replaceAll(inline, 'csi-SHA(uid+volume)')
        .replaceAll(metadata.uid, `UID(${name})`);
    }
    return text.replaceAll(sha256(`h-${id}${driver?.name}node`), 'SHA(handle+driver+node)');
  }
}
