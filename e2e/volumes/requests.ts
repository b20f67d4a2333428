import { addDisk } from '@caulk/tools/csi';
import { expect } from 'vitest';
import { soon } from './lab.js';
import { Transcript } from './transcript.js';

const STAGE = 'STAGE_UNSTAGE_VOLUME';
const FS_GROUP = { securityContext: { fsGroup: 2000 } };
const INLINE = { volumeLifecycleModes: ['Persistent', 'Ephemeral'] };
/** Two of an agent's one-minute periods, on a busy machine. */
const TWO_PERIODS_MS = 240_000;

/** Runs one pod from its start to its end. `meanwhile` comes while it runs. */
async function life(scene, options = {}, meanwhile?, { repeats = true } = {}) {
  const transcript = new Transcript(scene);
  const running = await scene.runPod(options);
  transcript.calls({ repeats });
  transcript.files();
  await transcript.container(running);
  if (scene.driver) transcript.note('in use', await scene.nodeLists('volumesInUse'));
  await meanwhile?.(transcript);
  await scene.removePods();
  await soon(() =>
    expect(scene.leftovers().filter((line) => !line.startsWith('directory plugins'))).toEqual([]),
  );
  transcript.calls({ repeats });
  return transcript.lines;
}

const csi =
  ({ driver = {}, volume = {}, pod = {} }) =>
  async (scene) => {
    await scene.addDriver(driver);
    await scene.addVolume(volume);
    return life(scene, pod);
  };

const secretsOf = async (scene, ...uses) =>
  Object.fromEntries(
    await Promise.all(
      uses.map(async (use) => [
        `node${use}SecretRef`,
        await scene.addSecret(`${scene.id}-${use.toLowerCase()}`, {
          key: `for ${use}`,
          more: 'é\n',
        }),
      ]),
    ),
  );

async function expanded(scene, transcript) {
  await soon(
    async () => expect((await scene.claimStatus()).capacity.storage).toBe('2Gi'),
    TWO_PERIODS_MS,
  );
  transcript.note('claim', await scene.claimStatus());
  await scene.hasEvent(/^FileSystemResizeSuccessful/);
}

/** The cases that wait for a pod's sync, which comes once a minute. */
export const SLOW_CASES = ['republish', 'expand-in-use'];

/** Each resolves to what the agent did. */
export const CASES = {
  attached: csi({
    driver: { object: null },
    volume: {
      csi: { fsType: 'ext4', volumeAttributes: { tier: 'gold' } },
      mountOptions: ['noatime', 'acl'],
    },
    pod: FS_GROUP,
  }),
  // With no fsType, the default policy leaves the group alone.
  plain: csi({ driver: { capabilities: [] }, pod: FS_GROUP }),
  'read-only': csi({
    driver: { object: { fsGroupPolicy: 'File' } },
    volume: { accessModes: ['ReadOnlyMany', 'ReadWriteOnce'] },
    pod: { readOnly: true, ...FS_GROUP },
  }),
  'read-only-pv': csi({
    driver: { object: { fsGroupPolicy: 'None' } },
    volume: {
      csi: { readOnly: true, fsType: 'xfs' },
      annotations: { 'pv.beta.kubernetes.io/gid': '3000' },
    },
    pod: FS_GROUP,
  }),
  'pod-info': csi({
    driver: { object: { podInfoOnMount: true, fsGroupPolicy: 'File' } },
    volume: {
      accessModes: ['ReadWriteMany'],
      csi: { volumeAttributes: { 'csi.storage.k8s.io/pod.name': 'another', own: 'x' } },
    },
    pod: FS_GROUP,
  }),
  tokens: csi({
    driver: {
      object: { tokenRequests: [{ audience: '' }, { audience: 'vault', expirationSeconds: 700 }] },
    },
    volume: { accessModes: ['ReadWriteOncePod'] },
  }),
  'mount-group': csi({
    driver: { capabilities: [STAGE, 'VOLUME_MOUNT_GROUP'], object: { fsGroupPolicy: 'File' } },
    pod: FS_GROUP,
  }),
  'single-writer': csi({
    driver: { capabilities: [STAGE, 'SINGLE_NODE_MULTI_WRITER'] },
    volume: { accessModes: ['ReadWriteOncePod'] },
    pod: { mount: { subPath: 'a/b' } },
  }),
  'block-plain': csi({
    driver: { capabilities: [] },
    volume: { volumeMode: 'Block' },
    pod: { block: true, readOnly: true },
  }),

  async block(scene) {
    const object = {
      attachRequired: true,
      podInfoOnMount: true,
      tokenRequests: [{ audience: 'vault' }],
    };
    await scene.addDriver({ object, capabilities: [STAGE, 'EXPAND_VOLUME'] });
    const source = {
      volumeAttributes: { tier: 'gold' },
      ...(await secretsOf(scene, 'Stage', 'Publish')),
    };
    await scene.addVolume({ volumeMode: 'Block', csi: source });
    await scene.grow();
    return life(scene, { block: true, ...FS_GROUP }, (transcript) => expanded(scene, transcript));
  },

  async 'multi-writer'(scene) {
    await scene.addDriver({ capabilities: [STAGE, 'SINGLE_NODE_MULTI_WRITER'] });
    await scene.addVolume();
    return life(scene, {}, async () => {
      await scene.runPod({ name: 'multi-writer-2' });
      await scene.removePod('multi-writer-2');
    });
  },

  async secrets(scene) {
    await scene.addDriver({ capabilities: [STAGE, 'EXPAND_VOLUME'] });
    const source = { fsType: 'ext4', ...(await secretsOf(scene, 'Stage', 'Publish', 'Expand')) };
    await scene.addVolume({ csi: source, mountOptions: ['noatime'] });
    await scene.grow();
    return life(scene, {}, (transcript) => expanded(scene, transcript));
  },

  async inline(scene) {
    const { name: driver } = await scene.addDriver({
      object: { ...INLINE, attachRequired: true, podInfoOnMount: true },
    });
    const { name } = await scene.addSecret('inline', { key: 'for Publish' });
    const source = {
      driver,
      fsType: 'ext4',
      volumeAttributes: { size: '1' },
      nodePublishSecretRef: { name },
    };
    return life(scene, { volume: { csi: source }, ...FS_GROUP });
  },

  async 'inline-read-only'(scene) {
    const capabilities = ['SINGLE_NODE_MULTI_WRITER'];
    const { name: driver } = await scene.addDriver({ object: INLINE, capabilities });
    return life(scene, { volume: { csi: { driver, readOnly: true } } });
  },

  async 'local-directory'(scene) {
    await scene.addClaim({ local: { path: scene.addDirectory() } });
    return life(scene, FS_GROUP);
  },

  async 'local-device'(scene) {
    await scene.addClaim({ local: { path: (await addDisk(scene.scope)).device } });
    return life(scene, FS_GROUP);
  },

  async 'local-block'(scene) {
    await scene.addClaim({
      local: { path: (await addDisk(scene.scope)).device },
      volumeMode: 'Block',
    });
    return life(scene, { block: true });
  },

  async 'host-path'(scene) {
    await scene.addClaim({ hostPath: { path: scene.addDirectory() } });
    return life(scene, { readOnly: true, ...FS_GROUP });
  },

  async republish(scene) {
    await scene.addDriver({
      object: { requiresRepublish: true, tokenRequests: [{ audience: 'vault' }] },
    });
    await scene.addVolume({ csi: await secretsOf(scene, 'Publish') });
    const meanwhile = async (transcript) => {
      const secret = '/api/v1/namespaces/default/secrets/republish-publish';
      await scene.lab.patch(secret, { stringData: { key: 'renewed' } });
      const newest = () => scene.driver.callsFor(scene.handle, 'nodePublishVolume').at(-1).request;
      await soon(() => expect(newest().secrets.key).toBe('renewed'), TWO_PERIODS_MS);
      transcript.note('steps', [...new Set(scene.steps())]);
      transcript.note('stages', scene.steps().filter((step) => step === 'Stage').length);
    };
    const lines = await life(scene, {}, meanwhile, { repeats: false });
    // How often a request is repeated depends on the timing.
    return [...new Set(lines)];
  },

  async 'expand-in-use'(scene) {
    await scene.addDriver({ capabilities: [STAGE, 'EXPAND_VOLUME'] });
    await scene.addVolume();
    return life(scene, {}, async (transcript) => {
      await scene.grow();
      await expanded(scene, transcript);
    });
  },

  async figures(scene) {
    await scene.addDriver({ capabilities: [STAGE, 'GET_VOLUME_STATS'] });
    await scene.addVolume();
    return life(scene, {}, async (transcript) => {
      const { summary, metrics } = await figuresOf(scene, TWO_PERIODS_MS);
      transcript.calls({ figures: true });
      transcript.note('summary', summary);
      for (const line of metrics) transcript.note('metric', line);
    });
  },
};

/** The volume's entry in /stats/summary, and its metrics, once both are there. */
export function figuresOf({ lab, id }, timeout?) {
  return soon(async () => {
    const { pods } = JSON.parse(await lab.askNode('/stats/summary'));
    const { time, ...summary } =
      pods.find(({ podRef }) => podRef.name === id)?.volume?.find(({ name }) => name === 'data') ??
      {};
    expect(Date.now() - Date.parse(time)).toBeLessThan(TWO_PERIODS_MS);
    const metrics = (await lab.askNode('/metrics'))
      .split('\n')
      .filter((line) => line.startsWith('kubelet_volume_stats_') && line.includes(`"${id}"`))
      .map((line) => line.replace(/\S+$/, (value) => String(Number(value))));
    expect(metrics).not.toEqual([]);
    return { summary, metrics: metrics.sort() };
  }, timeout);
}
