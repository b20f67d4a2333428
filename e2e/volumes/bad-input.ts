import { lstatSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { addDisk, pathsUnder, startCsiDriver, VOLUME_CLAIMS } from '@caulk/tools/csi';
import { runOk } from '@caulk/tools/lab';
import { expect } from 'vitest';
import { soon } from './lab.js';
import { isMounted, sha256 } from './scene.js';

const write = (scene, device, offset, input) =>
  runOk(scene.scope, 'dd', [`of=${device}`, 'bs=1', `seek=${offset}`, 'conv=fsync'], { input });

/** A boot record with one partition. */
function partitionTable() {
  const sector = Buffer.alloc(512);
  sector[450] = 0x83;
  sector.writeUInt32LE(2048, 454);
  sector.writeUInt32LE(4096, 458);
  sector.writeUInt16BE(0x55aa, 510);
  return sector;
}

const DEVICES_WITH_DATA = {
  'last-byte': [
    /has data but no file system/,
    (scene, device) => write(scene, device, (16 << 20) - 1, 'x'),
  ],
  partitioned: [/has partitions/, (scene, device) => write(scene, device, 0, partitionTable())],
  swap: [/wrong fs type|bad superblock/, (scene, device) => runOk(scene.scope, 'mkswap', [device])],
};

export function badInputStories(story) {
  for (const [id, [cause, fill]] of Object.entries(DEVICES_WITH_DATA)) {
    story(id, 'a device with data is not formatted', async (scene) => {
      const { device, file } = await addDisk(scene.scope);
      await fill(scene, device);
      const before = sha256(readFileSync(file));
      await scene.addClaim({ local: { path: device } });
      await scene.addPod();
      await scene.waits(cause);
      await scene.removePod();
      await soon(() => expect(scene.leftovers()).toEqual([]));
      expect(sha256(readFileSync(device))).toBe(before);
    });
  }

  story(
    'names',
    "a driver's name that leads out of its directory is refused, and a handle is never a path",
    async (scene) => {
      const { rootDir } = scene.lab;
      const stray = await startCsiDriver(scene.scope, {
        rootDir,
        name: '../../stray',
        socketName: 'stray',
      });
      await soon(() =>
        expect(stray.registrations[0]).toEqual({
          pluginRegistered: false,
          error: expect.stringContaining('../../stray'),
        }),
      );
      await stray.leave();

      await scene.addDriver();
      const volumeHandle = '../../../stray';
      await scene.addVolume({ csi: { volumeHandle } });
      await scene.runPod();
      expect(isMounted(join(scene.stagingDir(volumeHandle), 'globalmount'))).toBe(true);
    },
  );

  const REFUSED = {
    'fs-type': [
      /"..\/..\/bin\/true" is not a file system's type/,
      async (scene) => ({
        local: { path: (await addDisk(scene.scope)).device, fsType: '../../bin/true' },
      }),
    ],
    'nfs-option': [
      /-oremount is not the name of an NFS server/,
      (scene) => ({ nfs: { server: '-oremount', path: scene.addDirectory() } }),
    ],
    'no-path': [
      /does not exist: make it on the node/,
      (scene) => ({ local: { path: join(scene.addDirectory(), 'missing') } }),
    ],
    'wrong-mode': [
      /volumeMode Block.*volumeMounts/,
      async (scene) => ({
        volumeMode: 'Block',
        local: { path: (await addDisk(scene.scope)).device },
      }),
    ],
    elsewhere: [
      /affinity/i,
      (scene) => ({
        local: { path: scene.addDirectory() },
        nodeAffinity: {
          required: {
            nodeSelectorTerms: [{ matchExpressions: [{ key: 'elsewhere', operator: 'Exists' }] }],
          },
        },
      }),
    ],
    'old-kind': [/fc/, () => ({ fc: { wwids: ['none'] } })],
  };
  for (const [id, [cause, specOf]] of Object.entries(REFUSED)) {
    story(id, 'a volume that cannot be used holds its pod, with the cause', async (scene) => {
      await scene.addClaim(await specOf(scene));
      await scene.addPod();
      await scene.waits(cause);
    });
  }

  story('unbound', 'a claim that is not bound holds its pod', async (scene) => {
    const spec = {
      accessModes: ['ReadWriteOnce'],
      storageClassName: 'none',
      resources: { requests: { storage: '1Gi' } },
    };
    await scene.lab.create(VOLUME_CLAIMS, { metadata: { name: 'unbound' }, spec });
    await scene.addPod();
    await scene.waits(/^FailedMount: .*not bound/);
  });

  story(
    'echo',
    'secrets and tokens reach no log, event, record or history, even from an error',
    async (scene) => {
      const { lab } = scene;
      await scene.addDriver({
        capabilities: ['STAGE_UNSTAGE_VOLUME', 'EXPAND_VOLUME'],
        object: { tokenRequests: [{ audience: 'vault' }] },
      });
      const csi = {};
      for (const use of ['Stage', 'Publish', 'Expand']) {
        csi[`node${use}SecretRef`] = await scene.addSecret(`echo-${use.toLowerCase()}`, {
          key: `hush-hush "${use}"\n`,
        });
        scene.faults.fail(`node${use}Volume`, {
          times: 2,
          message: ({ request: { secrets, volumeContext } }) =>
            `${use} refused ${secrets.key} in ${JSON.stringify({ secrets, volumeContext })}`,
        });
      }
      await scene.addVolume({ csi });
      await scene.grow();
      await scene.addPod();
      const told = [];
      for (const use of ['Stage', 'Publish', 'Expand']) {
        await scene.hasEvent(new RegExp(`${use} refused`));
        told.push(await scene.listed(), await lab.getPod('echo'), await scene.claimStatus());
      }
      await scene.ready();

      const files = pathsUnder(lab.rootDir, '.').flatMap((path) => {
        try {
          const file = join(lab.rootDir, path);
          return !isMounted(file) && lstatSync(file).isFile() ? readFileSync(file, 'latin1') : [];
        } catch {
          // Another story's, which has just gone.
          return [];
        }
      });
      const everything = JSON.stringify([
        told,
        files,
        lab.agent.logs(),
        await lab.eventsOf('echo'),
        await lab.onBus((bus) => bus.history()),
      ]);
      const tokens = scene.driver
        .callsFor(scene.handle, 'nodePublishVolume')
        .map(
          ({ request }) =>
            JSON.parse(request.volumeContext['csi.storage.k8s.io/serviceAccount.tokens']).vault
              .token,
        );
      expect(tokens).not.toEqual([]);
      const parts = [
        'hush-hush',
        btoa('hush-hush'),
        ...tokens.flatMap((token) =>
          token
            .split('.')
            .slice(1)
            .map((part) => part.slice(0, 40)),
        ),
      ];
      expect(parts.filter((part) => everything.includes(part))).toEqual([]);
    },
  );
}
