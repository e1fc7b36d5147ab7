"""The specification's 40 instruction forms, and float64 arithmetic, as text for any target."""

FORMS = {
    "move constant": "MOV R1, c[0x0][0x28]",
    "special to register": "S2R R0, SR_TID.X",
    "move immediate": "MOV R4, 0x400",
    "multiply-add constant": "IMAD R0, R1, c[0x0][0x0], R2",
    "multiply-add immediate": "IMAD R8, R4, 0x600, R8",
    "multiply-add wide constant": "IMAD.WIDE.U32 R8, R0, R4, c[0x0][0x160]",
    "add immediate": "IADD3 R8, R8, 0x4, RZ",
    "add register": "IADD3 R0, R1, R2, RZ",
    "shift right immediate": "SHF.R.U32.HI R15, RZ, 0x10, R12",
    "logic": "LOP3.LUT R14, R12, R6, RZ, 0xc0, !PT",
    "integer to float": "I2F R0, R1",
    "float add": "FADD R0, R1, R2",
    "float multiply": "FMUL R0, R1, R2",
    "fused multiply-add": "FFMA R0, R1, R2, R3",
    "approximation": "MUFU.EX2 R0, R1",
    "minimum or maximum": "FMNMX R13, R13, R12, !PT",
    "float negate": "FADD R0, -R1, -RZ",
    "pack float16": "F2FP.PACK_AB R24, R21, R20",
    "pack bfloat16": "F2FP.BF16.PACK_AB R24, R21, R20",
    "widen float16": "HADD2.F32 R20, -RZ, R18.H1_H1",
    "widen bfloat16": "PRMT R0, RZ, 0x5410, R1",
    "float16 product": "HMMA.16816.F32 R0, R4, R8, R0",
    "bfloat16 product": "HMMA.16816.F32.BF16 R0, R4, R8, R0",
    "load global": "LDG.E R12, desc[UR4][R10.64+0x1680]",
    "load global wide": "LDG.E.128 R4, desc[UR4][R2.64+0x10]",
    "shuffle": "SHFL.BFLY PT, R0, R1, 0x10, 0x1f",
    "load shared": "LDS R0, [R1+0x400]",
    "load shared matrix": "LDSM.16.MT88.4 R4, [R0+0x200]",
    "store shared": "STS [R1+0x400], R0",
    "copy global to shared": "LDGSTS.E.BYPASS.128 [R0+0x400], desc[UR4][R2.64+0x10]",
    "commit group": "LDGDEPBAR",
    "wait for groups": "DEPBAR.LE SB0, 0x1",
    "barrier": "BAR.SYNC.DEFER_BLOCKING 0x0",
    "store global": "STG.E desc[UR4][R22.64+0x3c], R18",
    "store global wide": "STG.E.128 desc[UR4][R2.64], R4",
    "store global 64": "STG.E.64 desc[UR4][R2.64], R4",
    "reduce global": "RED.E.ADD.F32.FTZ.RN.STRONG.GPU desc[UR4][R2.64], R0",
    "greater than immediate": "ISETP.GT.U32.AND P1, PT, R0, 0xf, PT",
    "branch": "@!P0 BRA 0x0",
    "exit": "EXIT",
    "float64 add": "DADD R0, R2, R4",
    "float64 multiply": "DMUL R0, R2, R4",
    "float64 subtract": "DADD R0, R2, -R4",
}
_HOPPER_SPELLINGS = {
    "RED.": "REDG.",
    "F2FP.PACK_AB": "F2FP.F16.F32.PACK_AB",
    "F2FP.BF16.PACK_AB": "F2FP.BF16.F32.PACK_AB",
}


def form_text(name, arch):
    """As the target prints it."""
    text = FORMS[name]
    if arch == "sm_86":
        return text.replace("desc[UR4]", "")
    for ampere, hopper in _HOPPER_SPELLINGS.items():
        text = text.replace(ampere, hopper)
    return text
