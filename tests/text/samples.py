"""Sample text in legacy encodings, and the settings that make property tests deterministic."""

from hypothesis import settings

SEEDED_SETTINGS = settings(derandomize=True, database=None, deadline=None, max_examples=150)

LEGACY_TEXT = {
    "gbk": "# 这个文件保存服务器的配置，请不要随便修改。\nport = 80\n# 如果有问题，请联系系统管理员。\n",
    "shift_jis": "# このファイルは設定を保存します。\nport = 80\n# 変更する前に確認してください。\n",
    "cp1252": "# Le café de la façade est fermé, à côté de l’hôtel.\nport = 80\n# Coût : 5 € – très élevé.\n",
}
# cp932 has two byte sequences of this character, and Python writes only one of them.
TAKA, TAKA_OTHER_BYTES = "髙", b"\xfb\xfc"
