import { existsSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { SERVICES as APPS } from '@caulk/contracts';
import { testScope } from '@caulk/scope/testing';
import { mountsUnder, REPOSITORY, tempDir } from '@caulk/tools/lab';
import { describe, expect, test } from 'vitest';
import { containersOf, PATIENT, podOf, removePod, runPod } from './pods.js';
import { containerOf, ROOT_DIR, SERVICES } from './stack.js';
import { expectClean, type World } from './world.js';

/** The capabilities in each row of the docs' table of what the containers can do. */
function documentedCapabilities(): Record<string, string[]> {
  const docs = readFileSync(join(REPOSITORY, 'docs/security.md'), 'utf8');
  const table = /^## What each container can do$(.*?)^## /ms.exec(docs)![1];
  const rows = [...table.matchAll(/^\| `([a-z-]+)` +\|([^|]*)\|/gm)];
  return Object.fromEntries(rows.map(([, name, cell]) => [name, cell.match(/[A-Z_]{4,}/g) ?? []]));
}

export function containers(world: World): void {
  describe('the containers', () => {
    test('each has a read-only root and the capabilities that the docs list', async () => {
      const { stack } = world;
      const config = await stack.compose('--profile', 'cluster', 'config', '--format', 'json');
      const services = Object.entries<Record<string, unknown>>(JSON.parse(config).services);
      expect(
        Object.fromEntries(services.map(([name, { cap_add = [] }]) => [name, cap_add])),
      ).toEqual(documentedCapabilities());
      for (const [, service] of services) {
        expect(service).toMatchObject({ read_only: true, cap_drop: ['ALL'] });
        expect(service).not.toHaveProperty('privileged');
      }
      const pid = await stack.pidOf('pod-killer');
      expect(readFileSync(`/proc/${pid}/status`, 'utf8')).toMatch(/^CapEff:\s0+$/m);
      expect(() => writeFileSync(`/proc/${pid}/root/app/main.js`, '')).toThrow('EROFS');
    });

    test("each holds its own app and credentials, and no other's", async () => {
      const { stack } = world;
      for (const service of SERVICES) {
        const root = `/proc/${await stack.pidOf(service)}/root`;
        const bundle = readFileSync(`${root}/app/main.js`, 'utf8');
        const mainOf = (app: string) => bundle.replaceAll('\n', '').includes(`runAlone("${app}"`);
        expect(APPS.filter(mainOf)).toEqual([service]);
        expect(existsSync(`${root}/src`)).toBe(false);
        // It can run any pod, so nothing is gained by hiding the others from it.
        if (service === 'pod-runner') continue;
        const sees = (user: string) => existsSync(join(root, ROOT_DIR, 'caulk', user, 'bus.json'));
        expect(['', ...APPS].filter(sees)).toEqual([service]);
      }
      writeFileSync(join(ROOT_DIR, 'pki/key'), '');
      for (const service of ['plugin-watcher', 'device-manager']) {
        const root = `/proc/${await stack.pidOf(service)}/root`;
        expect(existsSync(join(root, ROOT_DIR, 'pki/key')), service).toBe(false);
      }
      expect(statSync(join(ROOT_DIR, 'caulk')).mode & 0o777).toBe(0o700);
    });

    test('health checks pass, and fail with the cause while the broker is away', async () => {
      const { stack } = world;
      const check = async (service: string) => {
        const [form, ...words] = (await stack.inspect(service)).Config.Healthcheck.Test;
        const command = form === 'CMD' ? words : ['sh', '-c', ...words];
        return stack.tryCompose('exec', '-T', service, ...command);
      };
      for (const result of await Promise.all(['nats', ...SERVICES].map(check))) {
        expect(result).toMatchObject({ code: 0 });
      }
      await stack.docker('stop', containerOf('nats'));
      await expect
        .poll(() => check('pod-killer'), PATIENT)
        .toMatchObject({ code: 1, stdout: 'pod-killer has lost the broker\n' });
      await stack.docker('start', containerOf('nats'));
      await stack.untilReady();
    });

    test("all stop cleanly, and a pod's mounts are the node's and outlive them", async () => {
      await using scope = testScope();
      const { stack } = world;
      const made = join(tempDir(scope), 'made');
      const volumes = [
        { name: 'memory', emptyDir: { medium: 'Memory' } },
        { name: 'host', hostPath: { path: made, type: 'DirectoryOrCreate' } },
      ];
      const container = {
        command: ['sh', '-c', 'echo kept >/memory/file; echo seen >/host/file; exec sleep 3600'],
        volumeMounts: [
          { name: 'memory', mountPath: '/memory' },
          { name: 'host', mountPath: '/host', subPath: 'part' },
        ],
      };
      const id = await runPod(stack, podOf('mounts', container, { volumes }));
      await expect.poll(() => readFileSync(join(made, 'part/file'), 'utf8')).toBe('seen\n');
      const mounts = mountsUnder(join(ROOT_DIR, 'pods'));
      expect(mounts).toHaveLength(2);

      await stack.compose('stop');
      for (const service of ['nats', ...SERVICES]) {
        expect((await stack.inspect(service)).State, service).toMatchObject({ ExitCode: 0 });
      }
      await stack.compose('down');
      expect(mountsUnder(join(ROOT_DIR, 'pods'))).toEqual(mounts);
      const memory = mounts.find((path) => path.endsWith('/memory'))!;
      expect(readFileSync(join(memory, 'file'), 'utf8')).toBe('kept\n');

      await stack.up();
      expect(await containersOf(stack, 'mounts')).toEqual([id]);
      await removePod(stack, 'mounts');
      await expect.poll(() => mountsUnder(join(ROOT_DIR, 'pods'))).toEqual([]);
      expect(readFileSync(join(made, 'part/file'), 'utf8')).toBe('seen\n');
      await expectClean(stack);
    });
  });
}
