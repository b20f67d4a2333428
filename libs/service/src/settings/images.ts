import { optionalSetting, setting } from '../config/setting.js';
import {
  boolean,
  duration,
  integer,
  listOf,
  oneOf,
  path,
  textThat,
  type ValueType,
} from '../config/value-types.js';

const size: ValueType<number> = {
  expects: 'a size, such as 10Mi',
  read: (value) => {
    if (typeof value !== 'string' && typeof value !== 'number') return undefined;
    const match = /^(\d+(?:\.\d+)?)(?:([KMGT])i|([kMGT]))?$/.exec(String(value));
    if (!match) return undefined;
    const [, amount, binary, decimal] = match;
    const power = ' KMGT'.indexOf((binary ?? decimal ?? ' ').toUpperCase());
    return Math.ceil(Number(amount) * (binary ? 1024 : 1000) ** power);
  },
};

const repositoryPattern = textThat(
  'an image name with no tag or digest, or the start of one and "/*"',
  (value) => /^[\w.:-]+(\/[\w.-]+)*(\/\*)?$/.test(value),
);

/** Manifests, images and container logs. */
export const IMAGE_SETTINGS = {
  staticPodPath: optionalSetting({
    about: 'A manifest file, or a directory of them',
    type: path,
    flag: 'pod-manifest-path',
    field: 'staticPodPath',
  }),
  fileCheckFrequencyMs: setting({
    about: 'How often manifests are scanned for changes that no watch reported',
    type: duration,
    default: 20_000,
    flag: 'file-check-frequency',
    field: 'fileCheckFrequency',
  }),
  serializeImagePulls: optionalSetting({
    about: 'Pull one image at a time, which is the default unless maxParallelImagePulls is set',
    type: boolean,
    flag: 'serialize-image-pulls',
    field: 'serializeImagePulls',
    zeroIsAValue: true,
  }),
  maxParallelImagePulls: optionalSetting({
    about: 'How many images may be pulled at once',
    type: integer(0),
    field: 'maxParallelImagePulls',
  }),
  imagePullTimeoutMs: setting({
    about: 'The deadline of one pull',
    type: duration,
    default: 3_600_000,
    flag: 'image-pull-timeout',
  }),
  registryPullQps: setting({
    about: 'How many pulls may begin each second, once the burst is used; 0 for no limit',
    type: integer(0),
    default: 5,
    flag: 'registry-qps',
    field: 'registryPullQPS',
    zeroIsAValue: true,
  }),
  registryBurst: setting({
    about: 'How many pulls may begin at once, whatever registryPullQPS is',
    type: integer(1),
    default: 10,
    flag: 'registry-burst',
    field: 'registryBurst',
  }),
  imageCredentialProviderConfig: optionalSetting({
    about: 'A CredentialProviderConfig file, or a directory of them',
    type: path,
    flag: 'image-credential-provider-config',
  }),
  imageCredentialProviderBinDir: optionalSetting({
    about: "The directory of the credential providers' programs",
    type: path,
    flag: 'image-credential-provider-bin-dir',
  }),
  imagePullCredentialsVerificationPolicy: setting({
    about: 'Which present images a pod may use without showing that it could pull them',
    type: oneOf(
      'NeverVerify',
      'NeverVerifyPreloadedImages',
      'NeverVerifyAllowlistedImages',
      'AlwaysVerify',
    ),
    default: 'NeverVerifyPreloadedImages',
    field: 'imagePullCredentialsVerificationPolicy',
  }),
  preloadedImagesVerificationAllowlist: setting({
    about: 'The preloaded images that NeverVerifyAllowlistedImages gives to any pod',
    type: listOf(repositoryPattern),
    default: [],
    field: 'preloadedImagesVerificationAllowlist',
  }),
  imageGCHighThresholdPercent: setting({
    about: 'The disk use at which unused images are removed; 100 turns that off',
    type: integer(0, 100),
    default: 85,
    flag: 'image-gc-high-threshold',
    field: 'imageGCHighThresholdPercent',
    zeroIsAValue: true,
  }),
  imageGCLowThresholdPercent: setting({
    about: 'The disk use down to which unused images are removed',
    type: integer(0, 100),
    default: 80,
    flag: 'image-gc-low-threshold',
    field: 'imageGCLowThresholdPercent',
    zeroIsAValue: true,
  }),
  imageMinimumGCAgeMs: setting({
    about: 'How long a new image is safe from removal',
    type: duration,
    default: 120_000,
    flag: 'minimum-image-ttl-duration',
    field: 'imageMinimumGCAge',
  }),
  imageMaximumGCAgeMs: setting({
    about:
      'How long an image may be unused before it is removed, however full the disk; 0 for ever',
    type: duration,
    default: 0,
    field: 'imageMaximumGCAge',
  }),
  containerLogMaxSize: setting({
    about: "The size at which a container's log is rotated",
    type: size,
    default: 10 * 1024 * 1024,
    flag: 'container-log-max-size',
    field: 'containerLogMaxSize',
  }),
  containerLogMaxFiles: setting({
    about: 'How many log files a container keeps, with the live one',
    type: integer(2),
    default: 5,
    flag: 'container-log-max-files',
    field: 'containerLogMaxFiles',
  }),
  containerLogMonitorIntervalMs: setting({
    about: 'How often log sizes are checked; a busy log is checked sooner',
    type: duration,
    default: 10_000,
    field: 'containerLogMonitorInterval',
  }),
};
